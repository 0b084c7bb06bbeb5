#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "gpuherd/dispatcher/placement/placement.hpp"
#include "gpuherd/dispatcher/queue/dependencies.hpp"
#include "gpuherd/dispatcher/queue/effects.hpp"

namespace gpuherd {

struct Moment {
  Time steady{};
  std::int64_t microseconds = 0;  // since 1970
};

// The one owner of every unfinished job. Events go in, and changes to store and effects come out.
// It has no I/O and no clock, so the server, the tests and the simulations drive the same code.
class JobQueue {
 public:
  // `boot` differs after every reboot.
  JobQueue(std::vector<DeviceSpec> devices, const SchedulerLimits& limits, std::string boot = "");

  void apply(Event event, Moment now);
  // Places what can be placed. Replaces `effects` with all that is to be done since the last call.
  void decide(Moment now, Effects& effects);
  std::vector<JobChange> take_changes() { return std::exchange(changes_, {}); }
  // Before many jobs are admitted. To grow the tables when they are large would hold everyone up.
  void reserve(std::size_t more_jobs);
  // When `decide` must be called even if nothing happens.
  [[nodiscard]] std::optional<Time> next_deadline() const;

  [[nodiscard]] std::size_t unfinished_jobs() const { return jobs_.size(); }
  // Stored ones.
  [[nodiscard]] std::vector<JobId> running() const;
  // Whether nothing runs but suspended jobs, which would not end by themselves.
  [[nodiscard]] bool is_drained() const;
  // 0 unless the job is unfinished.
  [[nodiscard]] WorkId work_of(JobId job) const;
  // 0 unless it is a stored job's.
  [[nodiscard]] JobId job_of(WorkId work) const;
  [[nodiscard]] bool is_current(AttemptId attempt) const;
  [[nodiscard]] const Placement& placement() const { return placement_; }
  [[nodiscard]] const Dependencies& dependencies() const { return dependencies_; }
  [[nodiscard]] JobRanges unfinished_within(const JobRanges& jobs) const {
    return dependencies_.unfinished("").within(jobs);
  }
  // Unfinished sweeps whose `on_end` or `max_failures` depends on how their jobs have ended.
  [[nodiscard]] JobRanges sweeps_that_count() const;
  // Those that are to end, and have not yet.
  [[nodiscard]] JobRanges cancelled_within(const JobRanges& jobs) const;
  [[nodiscard]] const std::string& hold(HoldChanged::Cause cause) const {
    return holds_.at(static_cast<std::size_t>(cause));
  }

  [[nodiscard]] const std::map<WorkId, std::string>& occupations() const { return occupations_; }

  // Whether it is in the queue and has not started.
  [[nodiscard]] bool is_waiting(JobId job) const;
  [[nodiscard]] bool awaits_client(JobId job) const {
    return is_waiting(job) && find(job)->awaits_client;
  }
  [[nodiscard]] bool is_held(JobId job) const {
    return find(job) != nullptr && find(job)->status.held;
  }
  // And has not been cancelled.
  [[nodiscard]] bool is_running_command(JobId job) const;
  [[nodiscard]] bool is_suspended(JobId job) const;
  [[nodiscard]] std::string why_not_suspended(JobId job) const {
    return find(job) != nullptr ? find(job)->why_not_suspended : "";
  }
  // Without the jobs' names, which it does not know.
  [[nodiscard]] QueueState state_for_arbiter() const;
  // A priority that puts a job ahead of all others.
  [[nodiscard]] std::int32_t front_priority() const {
    return std::min(highest_priority_, INT32_MAX - 1) + 1;
  }

  struct Turn {
    std::uint32_t place = 0;
    std::int64_t expected_start = 0;  // 0 if that is not known
  };
  // How long jobs like this one have taken, if any have run.
  using UsualTime = std::function<std::optional<Seconds>(JobId)>;
  // The jobs that `forecast` covers.
  [[nodiscard]] std::vector<JobId> next_in_line() const;
  [[nodiscard]] std::map<JobId, Turn> forecast(const std::vector<JobId>& running,
                                               const UsualTime& usual_time,
                                               std::int64_t microseconds) const;
  // Empty for a job that is under way.
  [[nodiscard]] std::string why_waiting(JobId id) const;
  // The rows that a kernel job has done so far.
  [[nodiscard]] std::optional<std::vector<Share>> shares_of(JobId job) const;

  // For a client inside the job `caller` that would wait for `jobs`. Empty if that can end.
  [[nodiscard]] std::string why_endless(JobId caller, const JobRanges& jobs) const;
  // The unfinished jobs without those that cannot end before `caller` does. Those stay that come
  // from inside a job and lack only what `caller` holds: to pass over them would hide that they
  // have not run.
  [[nodiscard]] JobRanges awaitable_by(JobId caller) const;

 private:
  // A finer view of the states `queued` and `running`.
  enum class Phase : std::uint8_t {
    admitted,
    blocked,
    held,
    awaiting_path,
    throttled,
    ready,
    running
  };

  struct Job {
    WorkId work;
    JobId id;
    JobTerms terms;
    JobStatus status;
    Phase phase = Phase::admitted;
    bool awaits_client = false;  // in the foreground, and its client has not come yet
    bool has_given_way = false;
    Time fresh_since;  // when it was retried, or the last job that it may need had ended
    std::unique_ptr<AttemptRecord> attempt;  // of a stored job that is running
    WorkId warm_process;                     // the one that its attempt has been given, or 0
    std::vector<std::shared_ptr<const Dependencies::Gate>> gates;  // the last is not open yet
    std::string why_not_suspended;

    [[nodiscard]] Rank rank() const { return {terms.priority, work.value}; }
    // One from inside a job goes first, since that job may hold the device that an earlier one
    // needs.
    [[nodiscard]] Rank rank_for_paths() const {
      return {static_cast<std::int32_t>(terms.depth), work.value};
    }
    [[nodiscard]] const CommandRequest* command() const {
      return std::get_if<CommandRequest>(&terms.needs);
    }
    [[nodiscard]] const KernelRequest* kernel() const {
      return std::get_if<KernelRequest>(&terms.needs);
    }
    [[nodiscard]] std::uint64_t process() const {
      return command() != nullptr ? command()->process : 0;
    }
    [[nodiscard]] bool is_stored() const { return id != JobId{}; }
    [[nodiscard]] bool is_leaving_or_away() const { return attempt && attempt->moves % 2 == 1; }
    // A running command's request, with the claim that it got.
    [[nodiscard]] CommandRequest as_started() const {
      CommandRequest request = *command();
      if (std::exchange(request.learns_as, 0) != 0) request.memory = attempt->learned_claim;
      return request;
    }
  };

  // From when a command first leaves its GPU until its attempt ends.
  struct Suspension {
    CommandRequest way_back;
    bool is_away = false;
    bool is_in_line = false;
  };

  // One with terms of its own, for as long as it has unfinished jobs.
  struct Sweep : SweepChanged {
    std::map<Rank, WorkId> let_through;  // ready or running, under `max_running`
    std::map<Rank, WorkId> throttled;
  };

  void handle(Admitted& event);
  void handle(const Released& event);
  void handle(const BearersFound& event) {
    dependencies_.add_bearers(event.name, event.jobs, event.unknown_from);
  }

  void handle(const NodesJoined& event) { placement_.nodes().set_nodes(event.nodes); }
  void handle(const Cancelled& event);
  void handle(Updated& event);
  void handle(const HeldByUser& event);
  void handle(const SweepChanged& event);
  void handle(const StartNotStored& event);
  void handle(FilesOpened& event);
  void handle(const SealChanged& event);
  void handle(const MemorySeen& event);
  void handle(AttemptEnded& event);
  void handle(DevicesOccupied& event);
  void handle(const TileReported& event);
  void handle(const LeaseGivenUp& event);
  void handle(const WorkerHung& event);
  void handle(WorkerExited& event);
  void handle(const UsageMeasured& event);
  void handle(DistancesMeasured& event);
  void handle(const PausesChanged& event);
  void handle(HoldChanged& event);
  void handle(WaitChanged& event);
  void handle(const IdlenessChanged& event) {
    placement_.commands().set_idle(event.work, event.is_idle);
  }

  void handle(const SuspendedByUser& event);
  void handle(Moved& event);
  void handle(const PeakFound& event) {
    placement_.commands().claims().learn(event.learns_as, event.bytes);
  }
  void handle(const GrantFound& event) {
    if (is_current(event.attempt)) placement_.grants().inherit(event.grant, event.attempt.work);
  }
  void handle(const ArbiterHeard& event) { placement_.grants().update(*event.news); }

  void follow(const StartCommand& decision);
  void follow(const Preempt& decision);
  void follow(const EndWarmProcess& decision);
  void follow(const OpenFiles& decision) { start(decision.job, {}, {}); }
  void follow(const StartOnNode& decision) { start(decision.job, {}, {{decision.node}}); }
  void follow(CloseKernelJob& decision);

  // The only place where a state changes. Notes the job's record for the store, also if it stays.
  void move_to(Job& job, JobState state, std::int64_t log_growth = 0);
  void note(Job& job) { move_to(job, job.status.state); }
  void make_ready(Job& job);
  // Undoes that, for a job that has not started.
  void withdraw(Job& job);
  [[nodiscard]] const Sweep* sweep_of(JobId job) const;
  Sweep* sweep_of(JobId job) { return const_cast<Sweep*>(std::as_const(*this).sweep_of(job)); }
  // Whether the job may go on to the placement. If not, it is throttled.
  bool passes_throttle(Job& job);
  void throttle(Job& job, Sweep& sweep);
  void leave_throttle(Job& job);
  void fill_throttle(Sweep& sweep);
  // After `finish`. Returns the sweep's first job if that has made its `on_end` due.
  JobId note_end_in_sweep(JobId job, JobState state);
  void cancel_failed_sweeps();
  void skip(Job& job, JobId failed);
  void wake_waiters();
  void hand_out_paths();
  void begin_attempt(Job& job, const std::vector<DeviceIndex>& devices,
                     const std::vector<std::uint32_t>& cpus = {});
  void start(WorkId work, const std::vector<DeviceIndex>& devices, Start order);
  void resume(Job& job);
  void release_devices(Job& job, const AttemptEnded& event);
  void move(Job& job, std::vector<std::uint32_t> cpus = {});
  void evict(Job& job, Eviction why);
  void vacate(Job& job);
  void update_way_back(Job& job);
  void come_back(Job& job, const StartCommand& decision);
  // At an attempt's end. Whether it has ever been suspended; then all that it held is released.
  bool end_suspension(Job& job);
  [[nodiscard]] std::string why_suspended(const Job& job) const;
  // An attempt that gave way, or had too little memory from us, does not count.
  void excuse(Job& job, AttemptEnded& event);
  void finish(Job& job, JobState state, std::string reason, std::int64_t log_growth = 0);
  [[nodiscard]] std::vector<DeviceIndex> indices_of(const std::vector<std::string>& devices) const;
  Job* find_running(AttemptId attempt);
  [[nodiscard]] const Job* find(JobId job) const;
  [[nodiscard]] static JobEffect effect_for(const Job& job, decltype(JobEffect::action) action);
  [[nodiscard]] std::vector<Share> named(const std::vector<RowsOnDevice>& shares) const;

  // The jobs that cannot end before `caller` does, itself included.
  [[nodiscard]] std::set<JobId> stuck_behind(JobId caller) const;
  [[nodiscard]] std::set<WorkId> work_of(const std::set<JobId>& jobs) const;
  [[nodiscard]] std::set<JobId> waiters() const;

  Placement placement_;
  std::size_t slice_;
  std::string boot_;
  Moment now_;
  std::unordered_map<WorkId, Job> jobs_;
  std::unordered_map<JobId, WorkId> stored_;
  std::size_t running_ = 0;
  Dependencies dependencies_;
  PathTurns path_turns_;
  std::map<JobId, Sweep> sweeps_;            // by their last jobs
  std::vector<SweepChanged> failed_sweeps_;  // their ranges shrink as the jobs are cancelled
  std::int32_t highest_priority_ = 0;        // since the queue was last empty
  std::unordered_map<WorkId, std::string> unplaceable_;
  std::map<WorkId, Time> attach_by_;  // foreground jobs whose client has not come yet
  std::array<std::string, 3> holds_;
  std::map<WorkId, std::string> occupations_;
  std::map<WorkId, ExecutorId> warm_processes_;
  // When the last job ended, with its kind of warm process, and the last of any other kind.
  struct {
    std::uint64_t process = 0;
    Time last;
    Time last_of_another;
  } ends_;
  std::map<WorkId, Suspension> suspensions_;
  std::map<std::uint64_t, WaitChanged> waits_;
  Decisions decisions_;  // kept only to spare allocations
  Effects effects_;
  std::vector<JobChange> changes_;
};

}  // namespace gpuherd
