#pragma once

#include <functional>
#include <set>

#include "gpuherd/arbiter/fair_shares.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"
#include "gpuherd/model/scheduling/node_spec.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {

using ClientId = Id<struct ClientTag>;

struct HeldGrant : Granted {
  UserId uid = 0;
  Time since{};
  ClientId client;  // 0 while its dispatcher is not connected
  GrantUse use;     // as that has last told it
  bool is_asked_to_leave = false;
};

struct ArbiterClient {
  UserId uid = 0;
  QueueState state;
  std::uint64_t grants_sent = 0;
};

// A program that was started without gpuherd.
struct Outsider {
  GpuProcess process;
  Time since{};
};

// A device that anyone holds is charged in full, and split by what its holders claim.
struct ChargedPart {
  UserId uid = 0;
  const std::string* name = nullptr;
  GrantId grant;  // 0 for an outsider
  double devices = 0;
};

using ClaimsByDevice = std::vector<std::map<UserId, std::uint64_t>>;

// All that the arbiter knows. Its times count from 1970.
struct ArbiterState {
  std::shared_ptr<const NodeSpec> node;
  ArbiterSettings settings;
  FairShares shares;
  Time now{};
  std::map<DeviceIndex, std::string> pauses;  // with their reasons
  GrantId last_grant;
  std::map<ClientId, ArbiterClient> clients;
  std::map<GrantId, HeldGrant> grants;
  std::set<GrantId> changed;
  std::map<UserId, std::uint32_t> gathered;  // empty devices that others wait for
  Distances distances;
  // These three are by device.
  ClaimsByDevice excess_bytes{node->devices.size()};
  std::vector<DeviceUsage> usage{node->devices.size()};
  std::vector<std::vector<Outsider>> outsiders{node->devices.size()};

  [[nodiscard]] std::uint64_t memory_of(DeviceIndex device) const {
    return node->devices[device].view().memory_bytes;
  }
  [[nodiscard]] std::vector<ChargedPart> parts() const;
  [[nodiscard]] ClaimsByDevice claims() const;
  // Suspended grants hold none.
  [[nodiscard]] DeviceSet devices_held(const std::function<bool(const HeldGrant&)>& counts) const;
  [[nodiscard]] DeviceSet devices_of(UserId uid) const;
  [[nodiscard]] bool may_have_more_grants(UserId uid) const;
  [[nodiscard]] bool has_requests() const;
  [[nodiscard]] bool is_requested(DeviceIndex device, ClientId except = {}) const;
};

}  // namespace gpuherd
