// What the scheduler is asked for.
#pragma once

#include <bitset>
#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/ids.hpp"
#include "gpuherd/model/jobs/kernel_needs.hpp"
#include "gpuherd/model/scheduling/resources.hpp"
#include "gpuherd/model/scheduling/sharing.hpp"

namespace gpuherd {

using Seconds = std::chrono::duration<double>;
// Counted from any fixed moment.
using Time = Seconds;

using NodeId = Id<struct NodeTag>;
// The node of the agent in the dispatcher's own process.
inline constexpr NodeId kLocalNode{};

using Place = std::pair<NodeId, DeviceIndex>;
// Some devices of one node.
using DeviceSet = std::bitset<kMaxDevices>;
// The identities of the devices that a visibility mask leaves. Nothing where there is no mask.
using VisibleDevices = std::optional<std::vector<std::string>>;

// The smaller goes first.
struct Rank {
  std::int32_t priority = 0;
  std::uint64_t arrival = 0;

  std::strong_ordering operator<=>(const Rank& other) const {
    return priority != other.priority ? other.priority <=> priority : arrival <=> other.arrival;
  }
  bool operator==(const Rank&) const = default;
};

// Which devices will do. They are matched whenever the request is scheduled.
struct Constraints {
  // Just these devices of one node, whatever the other members say.
  struct Pin {
    NodeId node;
    std::vector<DeviceIndex> devices;
    bool in_order_of_preference = false;

    auto operator<=>(const Pin&) const = default;
  };

  std::vector<std::string> devices;  // in order of preference; empty for any
  VisibleDevices visible;
  std::string model;
  std::optional<KernelNeeds> able_to_run;
  std::optional<Pin> pin;
  std::set<Place> avoid;           // they have failed it
  std::vector<std::string> hosts;  // empty for any
  bool shuns_local = false;
  // The same for requests that need the same folders and programs of a host. 0 if they stay here.
  std::uint64_t needs = 0;
  static constexpr std::uint64_t kMixedNeeds =
      1;  // those of all kinds that are too many to tell apart

  auto operator<=>(const Constraints&) const = default;
};

inline std::shared_ptr<const Constraints> pinned_to(NodeId node, std::vector<DeviceIndex> devices,
                                                    bool in_order_of_preference = false) {
  return std::make_shared<Constraints>(
      Constraints{.pin = Constraints::Pin{node, std::move(devices), in_order_of_preference}});
}

// Whom a busy allocation gives way to. An idle one that gives way at all does so to anybody.
enum class Preemption : std::uint8_t {
  never,
  by_priority,  // a preemptible job, to a higher priority
  by_rank,      // a process that serves short tasks, to whatever is ahead of it
};

class NestedScheduler;

// Work that gets no allocation of its own, since it runs within those of a nested scheduler.
struct NestedTask {
  NestedScheduler* scheduler = nullptr;
};

struct ResourceRequest {
  std::uint32_t devices = 1;
  std::optional<std::uint64_t> memory;  // the claim on each device; without one it has them alone
  Resources host;
  std::shared_ptr<const Constraints> where;  // null for any device
  Seconds limit = Seconds::max();            // the longest that it can hold them
  Preemption preemption = Preemption::never;
  std::uint64_t reuse_key = 0;  // unless 0, it may take over a warm allocation with the same key
  std::uint64_t family = 0;     // the same for jobs of one name
  bool learns_memory = false;   // from its family's peaks; `memory` is then the least claim
  bool uses_mps = false;        // so it runs at once with its like, and not in turns
  std::uint32_t depth = 0;      // of a request without devices: how deep in jobs it was submitted
  // It also gets every further device that is free, and is a guest on each. See Allocation.
  bool is_elastic = false;
  std::uint32_t nodes = 1;                 // it gets all the above on each, at once
  std::shared_ptr<const NestedTask> task;  // if given, the other members do not count
};

}  // namespace gpuherd
