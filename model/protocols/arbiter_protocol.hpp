// What dispatchers and commands say to the arbiter; docs/dev/protocol.md gives the rules. No
// message names its sender, who is known from the kernel. A device goes by its place in
// ArbiterWelcome.

#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "gpuherd/model/ids.hpp"

namespace gpuherd {

using UserId = std::uint32_t;

// Both ends must have the same. It should seldom change, since the arbiter comes from a package and
// dispatchers from their users' wheels.
inline constexpr std::uint32_t kArbiterProtocol = 2;

// Requests

// A dispatcher's first message.
struct Join {
  std::uint32_t protocol = 0;

  static auto fields(auto& self) { return std::tie(self.protocol); }
};

// The dispatcher takes the grants that it has been sent. They are its own only if this can still be
// written: the arbiter shuts the connection before it gives them to another.
struct TakeGrants {
  std::vector<GrantId> grants;

  static auto fields(auto& self) { return std::tie(self.grants); }
};

// Devices that some waiting jobs could start on.
struct GrantRequest {
  std::vector<DeviceIndex> devices;
  bool in_order_of_preference = false;
  std::uint32_t gpus = 1;
  std::optional<std::uint64_t> memory;  // on each; without it, they are wanted alone
  std::uint32_t count = 1;              // of jobs that are alike
  std::int32_t priority = 0;
  bool gives_way = false;
  // It gets a grant for each device, and beyond `gpus` those that nobody else waits for.
  bool is_elastic = false;
  GrantId suspended;  // the grant of a job that is to come back, or 0

  bool operator==(const GrantRequest&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.devices, self.in_order_of_preference, self.gpus, self.memory, self.count,
                    self.priority, self.gives_way, self.is_elastic, self.suspended);
  }
};

struct GrantUse {
  GrantId grant;
  std::string name;
  std::int32_t priority = 0;
  bool gives_way = false;
  bool is_idle = false;
  bool is_suspended = false;
  bool awaits_jobs = false;
  bool has_started_over = false;  // it then no longer gives way to other users' jobs that would
  std::optional<std::uint64_t> memory;  // if it is less than was granted, the rest is given back
  std::optional<std::uint32_t> load_percent;

  bool operator==(const GrantUse&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.grant, self.name, self.priority, self.gives_way, self.is_idle,
                    self.is_suspended, self.awaits_jobs, self.has_started_over, self.memory,
                    self.load_percent);
  }
};

// All that a dispatcher wants and holds. Each replaces the one before.
struct QueueState {
  std::uint64_t grants_seen = 0;       // on this connection; one that lags behind is ignored
  std::vector<GrantRequest> requests;  // in its own order
  std::vector<GrantUse> uses;
  std::uint64_t running = 0;
  std::uint64_t queued = 0;
  std::vector<std::int32_t> pool_owners;

  bool operator==(const QueueState&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.grants_seen, self.requests, self.uses, self.running, self.queued,
                    self.pool_owners);
  }
};

struct GetMachine {};

struct GetUsage {
  std::int64_t since = 0;  // in microseconds since 1970

  static auto fields(auto& self) { return std::tie(self.since); }
};

// Answered like GetMachine.
struct PauseForAll {
  bool paused = true;
  std::vector<std::string> devices;  // empty for all
  std::string reason;

  static auto fields(auto& self) { return std::tie(self.paused, self.devices, self.reason); }
};

using ArbiterRequest =
    std::variant<Join, QueueState, GetMachine, GetUsage, PauseForAll, TakeGrants>;

// Replies

struct ArbiterRefusal {
  std::string reason;

  static auto fields(auto& self) { return std::tie(self.reason); }
};

struct ArbiterWelcome {
  std::vector<std::string> devices;  // their identities
  std::uint32_t protocol = 0;

  static auto fields(auto& self) { return std::tie(self.devices, self.protocol); }
};

// Comes with the reading end of a pipe, and lasts until every copy of that is closed. Nothing is
// ever written into the pipe, since its holder could then keep it locked and stall the arbiter.
struct Granted {
  GrantId grant;
  std::vector<DeviceIndex> devices;
  std::optional<std::uint64_t> memory;
  bool is_elastic = false;

  static auto fields(auto& self) {
    return std::tie(self.grant, self.devices, self.memory, self.is_elastic);
  }
};

struct GrantNews {
  enum class Demand : std::uint8_t {
    none,       // it may pass from one job to the next
    contended,  // it is to end with its job
    leave,      // its job is to give way
    unknown,    // the arbiter has no such grant
  };

  GrantId grant;
  Demand demand = Demand::none;

  bool operator==(const GrantNews&) const = default;
  static auto fields(auto& self) { return std::tie(self.grant, self.demand); }
};

struct WaitReason {
  GrantRequest request;
  std::string reason;  // why it has to wait

  bool operator==(const WaitReason&) const = default;
  static auto fields(auto& self) { return std::tie(self.request, self.reason); }
};

// Sent when it changes, and after the grants of each decision.
struct ArbiterNews {
  std::vector<GrantNews> grants;
  std::vector<DeviceIndex> paused;
  std::string reason;  // for jobs without a request, such as a pause
  bool is_alone = true;
  std::vector<DeviceIndex> held_by_others;
  std::vector<WaitReason> waiting;
  bool enforces_memory = false;
  std::vector<std::uint64_t> claimed_by_others;  // on each device

  bool operator==(const ArbiterNews&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.grants, self.paused, self.reason, self.is_alone, self.held_by_others,
                    self.waiting, self.enforces_memory, self.claimed_by_others);
  }
};

struct Holder {
  UserId uid = 0;
  std::string user;
  std::string name;  // of the job, or of the program
  std::int64_t since = 0;
  std::optional<std::uint64_t> memory;
  std::optional<std::int32_t> outside_pid;  // of a program that was started without gpuherd
  bool is_suspended = false;
  std::optional<std::uint32_t> load_percent;

  static auto fields(auto& self) {
    return std::tie(self.uid, self.user, self.name, self.since, self.memory, self.outside_pid,
                    self.is_suspended, self.load_percent);
  }
};

struct SharedDevice {
  std::string id;
  std::string identity;
  std::optional<std::string> pause_reason;
  std::vector<Holder> holders;

  static auto fields(auto& self) {
    return std::tie(self.id, self.identity, self.pause_reason, self.holders);
  }
};

struct UserStatus {
  UserId uid = 0;
  std::string user;
  std::uint64_t running = 0;
  std::uint64_t queued = 0;
  std::uint64_t recent_seconds = 0;  // of a whole device
  std::string reason;

  static auto fields(auto& self) {
    return std::tie(self.uid, self.user, self.running, self.queued, self.recent_seconds,
                    self.reason);
  }
};

struct MachineStatus {
  std::vector<SharedDevice> devices;
  std::vector<UserStatus> users;  // whoever is next comes first
  std::optional<std::chrono::milliseconds> shell_idle;

  static auto fields(auto& self) { return std::tie(self.devices, self.users, self.shell_idle); }
};

struct UsageRow {
  UserId uid = 0;
  std::string user;
  std::string name;
  std::uint64_t microseconds = 0;  // of a whole device

  static auto fields(auto& self) {
    return std::tie(self.uid, self.user, self.name, self.microseconds);
  }
};

struct UsageReport {
  std::vector<UsageRow> rows;

  static auto fields(auto& self) { return std::tie(self.rows); }
};

using ArbiterReply =
    std::variant<ArbiterRefusal, ArbiterWelcome, Granted, ArbiterNews, MachineStatus, UsageReport>;

}  // namespace gpuherd
