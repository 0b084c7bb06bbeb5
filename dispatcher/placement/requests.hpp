// What placement is asked, and what it decides. It is pure: no I/O, and no clock of its own.
#pragma once

#include <bitset>
#include <chrono>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/ids.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/protocols/arbiter_protocol.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {

using Seconds = std::chrono::duration<double>;
// Since any fixed moment.
using Time = Seconds;

using DeviceSet = std::bitset<kMaxDevices>;

struct DeviceSpec {
  std::string id;
  double peak_gflops = 1;
  std::uint64_t memory_bytes = 0;
  std::uint64_t resident_threads = 1;
  bool exclusive = false;  // takes one process at a time
};

struct HostSpec {
  std::vector<std::uint32_t> cpus;
  std::uint64_t ram = 0;
};

struct SchedulerLimits {
  std::uint32_t jobs_per_device = 16;
  std::uint32_t jobs_without_device = 1;
  std::size_t jobs_with_open_files = 64;
  std::size_t slice = 400;  // the jobs that one turn of the loop changes for one cause
  Seconds keep_warm{60};
  HostSpec host;
  // Off only to measure what it gains: jobs then take their devices without regard for later ones,
  // and none uses a device that another has claimed.
  bool plans_ahead = true;
  Seconds least_run{30};  // of a job that has just come back from giving way
  bool enforces_memory = false;
};

// The smaller goes first.
struct Rank {
  std::int32_t priority = 0;
  std::uint64_t arrival = 0;

  std::strong_ordering operator<=>(const Rank& other) const {
    return priority != other.priority ? other.priority <=> priority : arrival <=> other.arrival;
  }
  bool operator==(const Rank&) const = default;
};

// For steps, which some workers run together in memory that is booked for them.
struct TeamRequest {
  TeamMemory memory;
  std::uint64_t blocks = 1;   // on the last axis, of the widest step
  std::uint64_t threads = 1;  // of that step

  // By the room on each device.
  [[nodiscard]] bool fits(const std::vector<std::uint64_t>& rooms) const {
    double share = 0;
    for (const std::uint64_t room : rooms) share += memory.share_within(room);
    return share >= 1;
  }
};

struct KernelRequest {
  DeviceSet devices;
  std::uint64_t kernel = 0;   // the same for jobs that need the same code loaded
  std::uint64_t profile = 0;  // the same for jobs whose rows should cost the same
  std::uint64_t bytes = 0;
  std::optional<std::uint64_t> rows;  // not known until the job's files are open
  std::uint64_t least_rows = 1;       // a smaller tile is not worth sending
  bool built_in = false;
  std::optional<Seconds> timeout;
  std::uint64_t threads_per_row = 1;
  bool is_cut = false;          // its kernel indexes whole arrays, of which a device has a part
  bool needs_closing = false;   // see Launch
  bool could_be_split = false;  // if its description asked for that
  bool is_part_of_running_job = false;  // so a pause lets it through
  std::uint64_t lessee = 0;  // the client, if it asks for a lease for more jobs like this one
  std::shared_ptr<const TeamRequest>
      team;  // by pointer, since every job in the queue has room for this
};

struct CommandRequest {
  std::vector<DeviceIndex> devices;
  bool in_order_of_preference = false;
  std::uint32_t gpus = 1;
  std::optional<std::uint64_t> memory;
  std::uint32_t depth = 0;    // of one without devices; see JobTerms
  std::uint64_t process = 0;  // the same for calls that may share a warm process; else 0
  bool gives_way = false;
  HostNeeds host;
  Seconds longest = Seconds::max();  // that it can hold its devices for
  bool preemptible = false;
  // The same for jobs that learn their claim from each other; else 0. `memory` is then the least.
  std::uint64_t learns_as = 0;

  auto operator<=>(const CommandRequest&) const = default;
};

struct NodeSpec {
  std::size_t devices = 0;
  std::uint32_t cores = 1;
};

// A job's weight on each node of a cluster, in thousandths of a device or core; 0 where it cannot
// run.
struct NodeDemand {
  static constexpr std::uint32_t kWhole = 1000;

  bool on_cores = false;
  std::vector<std::uint32_t> weights;

  auto operator<=>(const NodeDemand&) const = default;
};

struct NodeRequest {
  const NodeDemand* demand = nullptr;  // the same object for equal demands, which outlives the job
};

using Needs = std::variant<KernelRequest, CommandRequest, NodeRequest>;

// What NVML shows on a device beyond our reservations.
struct DeviceUsage {
  std::uint64_t foreign_bytes = 0;
  bool in_use = false;             // by another program, or by a job that was not given it
  std::uint64_t excess_bytes = 0;  // taken by our commands above their claims
  std::uint64_t worker_bytes = 0;
  std::string occupant;  // who is most to blame for either of the first two, where that is known
  std::optional<bool> exclusive;

  bool operator==(const DeviceUsage&) const = default;
};

struct WorkerExit {
  enum class Cause : std::uint8_t {
    planned,
    killed,  // from outside, or for hanging
    crashed,
    device_failed,
  };

  Cause cause = Cause::planned;
  std::string what;  // "the worker was killed by SIGSEGV"
};

// Here the devices go by the dispatcher's own indices.
struct Arbitration {
  DeviceSet shared;  // those that need a grant; none without an arbiter
  Standing standing;
  std::vector<Granted> granted;  // since the last time
  bool is_up = true;
};

// Why a job cannot have a device now. Of several, the one whose cause comes last is shown.
struct Obstacle {
  enum class Cause : std::uint8_t { taken, too_full, paused, other_program, set_aside };

  Cause cause = Cause::taken;
  std::string text;
  std::uint64_t free_bytes = 0;
};

// Decisions

struct StartCommand {
  WorkId job;
  std::vector<DeviceIndex> devices;
  WorkId warm_process;  // whose place it takes, or 0
  std::vector<std::uint32_t> cpus;
  std::optional<std::uint64_t> memory;
  GrantId grant;  // 0 without an arbiter
};

struct Preempt {
  WorkId job;
};

struct EndWarmProcess {
  WorkId process;
};

struct StartOnNode {
  WorkId job;
  std::size_t node = 0;
};

struct OpenFiles {
  WorkId job;
};

// With no rows, it has the worker get the job's kernel ready.
struct SendTile {
  DeviceIndex device = 0;
  TileId tile;
  WorkId job;
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  bool is_closing = false;
  std::shared_ptr<const std::vector<TeamMember>> team;  // the same object for all of one team
  std::uint32_t member = 0;
  bool is_short = false;
};

struct DropTiles {
  DeviceIndex device = 0;
  WorkId job;
};

struct RowsOnDevice {
  DeviceIndex device = 0;
  std::uint64_t rows = 0;
};

// No worker touches the job's arrays any more.
struct CloseKernelJob {
  WorkId job;
  JobState outcome = JobState::succeeded;
  std::string reason;
  std::vector<RowsOnDevice> shares;
  std::vector<std::string> warnings;
};

struct StartWorker {
  DeviceIndex device = 0;
};

// To be answered with `on_worker_exited`.
struct KillWorker {
  DeviceIndex device = 0;
};

// Jobs like this one, which has succeeded and is about to be closed, may go straight to that
// worker. The end of the lease is to be reported like that of a tile.
struct LeaseForm {
  DeviceIndex device = 0;
  LeaseId lease;
  bool begins_lease = false;
  WorkId job;
  std::uint32_t devices = 1;  // that could run them just now
};

struct RecallLease {
  DeviceIndex device = 0;
};

using Decision =
    std::variant<StartCommand, Preempt, EndWarmProcess, StartOnNode, OpenFiles, CloseKernelJob,
                 SendTile, DropTiles, StartWorker, KillWorker, LeaseForm, RecallLease>;
using Decisions = std::vector<Decision>;

}  // namespace gpuherd
