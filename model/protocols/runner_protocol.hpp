// What the queue orders of a runner, and what the runner reports. A runner runs one kind of work.
// An event that comes late or twice changes nothing.
#pragma once

#include <functional>
#include <variant>

#include "gpuherd/model/jobs/job_record.hpp"
#include "gpuherd/model/jobs/kernel_source.hpp"
#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/scheduling/allocation.hpp"

namespace gpuherd {

struct AttemptId {
  WorkId work;
  std::uint32_t number = 0;

  bool operator==(const AttemptId&) const = default;
};

// What a stored job is to do.
struct JobDescription {
  JobId id;
  JobSpec spec;
  std::shared_ptr<const SubmissionRecord> origin;
  std::string group_name;  // as it was typed, before a sweep's values went into it
  KernelSources kernels;   // the user's own
  bool has_code_recorded = false;
  std::int64_t submitted_at = 0;  // or when the dispatcher started, in microseconds since 1970
};

// Orders

struct Start {
  Slot slot;            // empty for a nested task
  AllocationId reused;  // the warm allocation whose process is to take the job, or 0
  std::uint64_t reuse_key = 0;
  GrantId grant;
  Time fresh_since;            // a process from before then may have read what has changed since
  std::vector<Slot> others;    // of a job on several nodes
  std::int64_t placed_at = 0;  // as it is stored, so it tells this start from any other
  bool uses_mps = false;
};

// Go on from what is stored: after a restart, or once a seal is.
struct Recover {
  Slot slot;
  bool sealed = false;
  bool rebooted = false;
  std::vector<Slot> others;
  std::int64_t placed_at = 0;
};

// To leave the GPU, which is answered with `Moved`, or to come back onto these cores.
struct Move {
  std::uint32_t number = 0;
  bool is_to_leave = false;
  std::vector<std::uint32_t> cpus;
  bool is_repeated = false;  // after a restart, so it may have been carried out
};

// Events

// What a runner finds out about an attempt by its end.
struct AttemptResult {
  std::int64_t finished_at = 0;
  std::optional<std::int32_t> exit_code;
  std::optional<std::int32_t> signal;
  bool timed_out = false;
  std::string output_tail;
  std::vector<std::string> warnings;
  std::string result;
  std::string inputs;  // see InputStamps
};

struct AttemptEnded {
  AttemptId attempt;
  // `running` if it was interrupted and may start over, and `queued` if it never began. Neither
  // costs a retry.
  JobState outcome = JobState::succeeded;
  std::string reason;
  AttemptResult result;
  std::optional<std::uint64_t> log_bytes;
  AllocationId warm;  // a new id if its process lives on, and still holds its devices
  bool ran_out_of_memory = false;
  bool was_broken_by_move = false;
  std::uint64_t own_needs =
      0;  // if its host lacks what only this job needs: its new Constraints::needs
  Isolation isolation = Isolation::none;  // that it needs, since its MPS server was damaged
};

// What a runner has found out about an attempt that still runs. What is left out stays as it is.
struct AttemptProgressed {
  AttemptId attempt;
  std::optional<std::uint64_t> rows;
  std::vector<Share> shares;
  std::vector<std::string> warnings;
  std::int64_t started_at = 0;  // by its node's clock
  std::optional<std::uint64_t> peak_memory;
  std::shared_ptr<const Code> code;
  std::optional<Footprint> footprint;  // once its peak has settled
};

// It is answered with `Recover` once it is stored.
struct SealChanged {
  AttemptId attempt;
  bool sealed = true;
};

struct UsageSeen {
  AttemptId attempt;
  DeviceIndex device = 0;
  std::uint64_t bytes = 0;
  std::optional<std::uint32_t> load_percent;
  std::optional<Footprint> footprint;  // so far
};

// What is claimed of a card, and what is used beyond the claims, is more than it has.
struct CardOverdrawn {
  NodeId node;
  DeviceIndex device = 0;
  std::uint64_t bytes = 0;
  std::vector<std::pair<AttemptId, std::uint64_t>> excesses;
};

struct Moved {
  AttemptId attempt;
  std::uint32_t number = 0;
  std::string problem;  // why it is still on its GPU
};

struct DeviceFaulted {
  NodeId node;
  DeviceIndex device = 0;
  std::string reason;
};

using RunnerEvent = std::variant<AttemptEnded, AttemptProgressed, SealChanged, UsageSeen,
                                 CardOverdrawn, Moved, DeviceFaulted>;

// The runners that every node has.
inline constexpr RunnerId kKernelRunner = 0;
inline constexpr RunnerId kProcessRunner = 1;
// The dispatcher's own, for jobs on several nodes.
inline constexpr RunnerId kGangRunner = 2;

class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // Each attempt is in the end answered with `AttemptEnded`. An Error from either ends it too.
  virtual void start(AttemptId attempt, const Start& order, JobDescription job) = 0;
  virtual void recover(AttemptId attempt, const Recover& order, JobDescription job) = 0;
  // This may come for an attempt whose start it was never given.
  virtual void stop(AttemptId attempt) = 0;

  // These two come only for attempts that have an allocation of their own.
  virtual void move(AttemptId /*attempt*/, const Move& /*order*/) {}
  virtual void revoke(AllocationId /*allocation*/) {}
};

// A runner's way back to the queue.
class EventSink {
 public:
  EventSink() = default;
  EventSink(const EventSink&) = delete;
  EventSink& operator=(const EventSink&) = delete;
  virtual ~EventSink() = default;

  virtual void report(RunnerEvent event) = 0;
  // The action runs once all that has been reported so far is stored.
  virtual void when_stored(std::function<void()> action) = 0;
  // Returns the first of that many.
  virtual WorkId new_work_ids(std::uint64_t count) = 0;
};

}  // namespace gpuherd
