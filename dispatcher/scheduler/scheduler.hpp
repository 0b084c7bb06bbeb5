#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "gpuherd/common/jobs/dependencies.hpp"
#include "gpuherd/common/wire/keeper_protocol.hpp"
#include "gpuherd/dispatcher/scheduler/command_scheduler.hpp"
#include "gpuherd/dispatcher/scheduler/tile_scheduler.hpp"

namespace gpuherd {

struct JobRequest {
  std::variant<KernelRequest, CommandRequest> work;
  std::int32_t priority = 0;
  std::uint32_t attempts = 0;      // made so far
  std::uint32_t last_attempt = 1;  // a failure of this one is final
  std::uint32_t depth = 0;  // 1 if it was submitted from inside a job, 2 if that one was too…
};

// The life of every unfinished job: dependencies, attempts and cancellation. Events only change
// state; `decide` says what is to be done about it. A late or repeated event is ignored.
class Scheduler {
 public:
  Scheduler(std::vector<DeviceSpec> devices, SchedulerLimits limits);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() = default;

  // A job is held until it is released, adopted or skipped, so that jobs may wait for later ones.
  void add(JobId id, JobRequest request);
  void release(JobId id, const JobRanges& after);
  void adopt(JobId id, const std::vector<DeviceIndex>& devices);
  void skip(JobId id, JobId failed);
  void cancel(JobId id, Time now);

  void on_opened(JobId id, const KernelRequest& request) { kernels_.on_opened(id, request); }
  void on_open_failed(JobId id, std::string reason) {
    kernels_.on_open_failed(id, std::move(reason));
  }
  void on_attempt_ended(Attempt attempt, JobState outcome, std::string reason);
  // For a command that could not be handed to a keeper, through no fault of its own.
  void on_attempt_void(Attempt attempt);

  void on_tile_ended(DeviceIndex device, const TileEnded& report, Time now) {
    kernels_.on_tile_ended(device, report, now);
  }
  void on_worker_hung(DeviceIndex device) {
    kernels_.kill_worker(device, {WorkerExit::Cause::killed, "the worker stopped answering"});
  }
  void on_worker_exited(DeviceIndex device, WorkerExit exit, Time now) {
    kernels_.on_worker_exited(device, std::move(exit), now);
  }

  void set_usage(DeviceIndex device, const DeviceUsage& usage) {
    commands_.set_usage(device, usage);
  }
  void set_distances(Distances distances) { commands_.set_distances(std::move(distances)); }
  void set_paused(bool whole_queue, const DeviceSet& devices);
  // Commands that are held keep their places but do not start.
  enum class Hold : std::uint8_t { none, those_for_devices, all };
  void hold_commands(Hold hold) { hold_ = hold; }

  // For a client inside the job `caller` that waits for `jobs`. Throws if that could never end.
  using WaitId = std::uint64_t;
  WaitId begin_wait(JobId caller, const JobRanges& jobs);
  void end_wait(WaitId wait) { waits_.erase(wait); }
  // Leaves out those that cannot end before `caller` does, unless they come from inside a job and
  // lack only what `caller` holds: to pass over those would hide that they have not run.
  void keep_those_to_wait_for(JobId caller, std::vector<JobId>& jobs) const;

  Decisions decide(Time now);
  // When `decide` must be called even if nothing happens.
  [[nodiscard]] std::optional<Time> next_deadline() const { return kernels_.next_deadline(); }

  [[nodiscard]] bool contains(JobId id) const { return jobs_.contains(id); }
  [[nodiscard]] std::size_t unfinished_jobs() const { return jobs_.size(); }
  [[nodiscard]] const TileScheduler& kernels() const { return kernels_; }
  [[nodiscard]] const CommandScheduler& commands() const { return commands_; }
  // Empty for a job that is under way.
  [[nodiscard]] std::string why_waiting(JobId id) const;

 private:
  struct Job {
    enum class Phase : std::uint8_t { held, blocked, ready, running };

    JobRequest request;
    Rank rank;
    Phase phase = Phase::held;
    bool cancelled = false;
  };

  struct Wait {
    JobId caller;
    JobRanges jobs;
  };

  void make_ready(JobId id, Job& job);
  void end(JobId id, JobState state, std::string reason);
  Job* find_running(Attempt attempt);
  void number_attempt(Decision& decision);
  [[nodiscard]] std::string why_no_device(const Job& job) const;
  [[nodiscard]] std::optional<Obstacle> obstacle(const Job& job, DeviceIndex device) const;
  // The jobs that cannot end before `caller` does, itself included.
  [[nodiscard]] std::set<JobId> stuck_behind(JobId caller) const;
  [[nodiscard]] std::set<JobId> waiters() const;

  std::vector<DeviceSpec> devices_;
  Decisions decisions_;
  TileScheduler kernels_;
  CommandScheduler commands_;
  Dependencies dependencies_;
  std::unordered_map<JobId, Job> jobs_;
  std::uint64_t arrivals_ = 0;
  bool queue_paused_ = false;
  Hold hold_ = Hold::none;
  std::map<WaitId, Wait> waits_;
  WaitId last_wait_ = 0;
  DeviceSet paused_devices_;
};

}  // namespace gpuherd
