// What the tile scheduler is asked, and what it orders. It is pure: no I/O, and no clock.
#pragma once

#include <variant>

#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/jobs/steps.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"
#include "gpuherd/model/scheduling/allocation.hpp"

namespace gpuherd {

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
  AllocationId caller;          // the job that has asked for it, whose devices it may use, or 0
  bool is_part_of_running_job = false;  // so a pause lets it through
  std::uint64_t lessee = 0;  // the client, if it asks for a lease for more jobs like this one
  std::shared_ptr<const TeamRequest>
      team;  // by pointer, since every job in the queue has room for this
};

// A stored kernel job, as the queue hands it to the scheduler.
struct KernelTask : NestedTask {
  KernelRequest request;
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
  bool names_cause = false;
};

// Orders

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

// It is answered with `on_worker_exited`.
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

using TileOrder = std::variant<CloseKernelJob, SendTile, DropTiles, StartWorker, KillWorker,
                               LeaseForm, RecallLease>;
using TileOrders = std::vector<TileOrder>;

}  // namespace gpuherd
