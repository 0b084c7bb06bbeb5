// All that can happen to the queue. One that comes late or twice changes nothing.
#pragma once

#include <variant>

#include "gpuherd/dispatcher/placement/requests.hpp"
#include "gpuherd/dispatcher/queue/path_turns.hpp"
#include "gpuherd/dispatcher/queue/records.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"
#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {

struct AttemptId {
  WorkId work;
  std::uint32_t number = 0;

  bool operator==(const AttemptId&) const = default;
};

// An executor's position among those of the loop.
using ExecutorId = std::uint8_t;

struct JobTerms {
  Needs needs;
  ExecutorId executor = 0;
  std::int32_t priority = 0;
  std::uint32_t retries = 0;
  std::uint32_t depth = 0;  // 1 if it was submitted from inside a job, 2 if that one was too…
  bool has_on_end = false;
  PathUses paths;
};

// A job enters the queue: new, retried, or as an earlier dispatcher left it. Its status says which.
struct Admitted {
  WorkId work;  // a new one; of equal priorities, the lower goes first
  JobId job;    // 0 for one that is not stored, which needs no `Released`
  JobTerms terms;
  JobStatus status;
  std::unique_ptr<AttemptRecord> attempt;  // of one that is running
  std::string unplaceable;                 // why it cannot run here, if so
  JobId caller;                            // the running job that will wait for it
};

// Apart from its admission, so that jobs may wait for later ones.
struct Released {
  JobId job;
  std::vector<Awaited> after;  // those of them that have ended count as having succeeded
  JobId failed;                // one that has not, or 0
  std::string doom;            // any other reason why it must be skipped
};

// Of a job that has not started. It then needs another `Released`, unless it awaits its client.
struct Updated {
  JobId job;
  JobTerms terms;
  bool renews_retries = false;
};

struct HeldByUser {
  JobId job;
  bool held = true;
};

// Once its jobs have been admitted. A limit of 0 is none.
struct SweepChanged {
  JobRange jobs;
  std::uint32_t max_running = 0;
  std::uint32_t max_failures = 0;
  bool has_on_end = false;
  std::uint64_t failures = 0;  // so far
  // Then those failures may be too many already. Not so after a `retry`, which is to run.
  bool has_new_max_failures = false;
};

// Before a job waits for a name: its bearers since the last such event, up to `unknown_from`.
struct BearersFound {
  std::string name;
  JobRanges jobs;
  JobId unknown_from;
};

// The jobs of `gpuherd cluster` run on these.
struct NodesJoined {
  std::vector<NodeSpec> nodes;
};

struct Cancelled {
  WorkId work;
  std::string reason;
};

// The disk is full, so its `Start` has to wait.
struct StartNotStored {
  AttemptId attempt;
};

struct FilesOpened {
  AttemptId attempt;
  KernelRequest request;
  std::vector<std::string> warnings;
};

// Answered with `Resume` once that is stored.
struct SealChanged {
  AttemptId attempt;
  bool sealed = true;
};

struct MemorySeen {
  AttemptId attempt;
  DeviceIndex device = 0;
  std::uint64_t bytes = 0;
};

struct AttemptEnded {
  AttemptId attempt;
  // `running` if it was interrupted and may start over, and `queued` if it never began. Neither
  // costs a retry.
  JobState outcome = JobState::succeeded;
  std::string reason;
  AttemptResult result;
  std::optional<std::uint64_t> log_bytes;
  WorkId warm_process;  // a new id if the process of a call lives on, and still holds its devices
  bool ran_out_of_memory = false;
  bool was_broken_by_move = false;
};

struct SuspendedByUser {
  JobId job;
};

struct Moved {
  AttemptId attempt;
  std::uint32_t number = 0;
  std::string problem;  // why it is still on its GPU
};

// Of an earlier job that succeeded.
struct PeakFound {
  std::uint64_t learns_as = 0;
  std::uint64_t bytes = 0;
};

// The keeper of a job that an earlier dispatcher started has it.
struct GrantFound {
  AttemptId attempt;
  GrantId grant;
};

struct ArbiterHeard {
  std::shared_ptr<const Arbitration> news;
};

// Processes that belong to no job any more hold these devices. With none they no longer do, which
// is also how the end of a warm process is told.
struct DevicesOccupied {
  WorkId occupation;
  std::vector<std::string> devices;
  std::string explanation;
};

struct TileReported {
  DeviceIndex device = 0;
  TileEnded report;
};

// Its client has cancelled a job in it, or has gone. Any other reason is not urgent.
struct LeaseGivenUp {
  DeviceIndex device = 0;
  bool is_urgent = false;
};

struct WorkerHung {
  DeviceIndex device = 0;
};

struct WorkerExited {
  DeviceIndex device = 0;
  WorkerExit exit;
};

struct UsageMeasured {
  DeviceIndex device = 0;
  DeviceUsage usage;
};

struct DistancesMeasured {
  Distances distances;
  NearCpus near_cpus;
};

struct PausesChanged {
  bool whole_queue = false;
  DeviceSet devices;
};

// Something keeps commands from starting, or with an empty reason no longer does.
struct HoldChanged {
  enum class Cause : std::uint8_t { stale_usage, shortage, store };

  Cause cause = Cause::store;
  std::string reason;
};

// A client inside the job `caller` waits for `jobs` from now on; with none, no longer.
struct WaitChanged {
  std::uint64_t client = 0;
  JobId caller;
  JobRanges jobs;
};

// Of a job that gives way.
struct IdlenessChanged {
  WorkId work;
  bool is_idle = false;
};

using Event =
    std::variant<Admitted, Released, BearersFound, NodesJoined, Cancelled, StartNotStored,
                 FilesOpened, SealChanged, MemorySeen, AttemptEnded, DevicesOccupied, TileReported,
                 WorkerHung, WorkerExited, UsageMeasured, DistancesMeasured, PausesChanged,
                 HoldChanged, WaitChanged, IdlenessChanged, Updated, HeldByUser, SweepChanged,
                 SuspendedByUser, Moved, PeakFound, GrantFound, ArbiterHeard, LeaseGivenUp>;

}  // namespace gpuherd
