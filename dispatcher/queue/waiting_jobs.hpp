#pragma once

#include "gpuherd/dispatcher/queue/sweep_limits.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// Takes a job past all that can hold it back, up to the scheduler: other jobs, a hold, its turn on
// a path, and its sweep's limit. When a job has finished, it lets those go on that waited for it.
class WaitingJobs {
 public:
  // `slice` is the number of jobs that one turn of the loop changes for one cause.
  WaitingJobs(JobTable& jobs, Scheduler& scheduler, std::size_t slice)
      : jobs_(jobs), scheduler_(scheduler), slice_(slice) {}

  void admit(QueuedJob& job, std::string unplaceable);
  void handle(const Released& event);
  void handle(const NameResolved& event) {
    dependencies_.add_bearers(event.name, event.jobs, event.unknown_from);
  }
  void handle(const SweepChanged& event);
  void handle(OutcomeInherited& event);
  void update(QueuedJob& job, Updated& event);
  void on_hold_changed(QueuedJob& job);
  // For a job that has failed, once more is known about why.
  void reconsider(QueuedJob& job, ResourceRequest request);
  void cancel(QueuedJob& job, std::string reason);

  // For a job that is released, or is to have another attempt. One that has none left fails.
  void make_ready(QueuedJob& job);
  // The job is gone afterwards.
  void finish(QueuedJob& job, JobState state, std::string reason, std::int64_t log_growth = 0);

  // Does a slice of what the ends of jobs have led to. One end may free or skip a million.
  void advance();
  [[nodiscard]] Time next_deadline() const;

  // Empty for a job that the scheduler has.
  [[nodiscard]] std::string explain(const QueuedJob& job) const;
  [[nodiscard]] JobRanges unplaceable() const;
  [[nodiscard]] const Dependencies& dependencies() const { return dependencies_; }
  SweepLimits& sweeps() { return sweeps_; }
  [[nodiscard]] const SweepLimits& sweeps() const { return sweeps_; }

 private:
  // Undoes `make_ready`.
  void withdraw(QueuedJob& job);
  void leave_scheduler(QueuedJob& job, Phase next);
  void fill_sweep_of(JobId job);
  void skip(QueuedJob& job, JobId failed);
  void wake_blocked();
  void hand_out_paths();

  JobTable& jobs_;
  Scheduler& scheduler_;
  std::size_t slice_;
  Dependencies dependencies_;
  PathTurns path_turns_;
  SweepLimits sweeps_{jobs_, dependencies_};
  std::map<JobId, std::string> unplaceable_;
  std::map<WorkId, Time> attach_by_;  // foreground jobs whose client has not come yet
  // When the last job ended, with its reuse key, and when the last with any other key did.
  struct {
    std::uint64_t reuse_key = 0;
    Time last{};
    Time last_of_another{};
  } ends_;
};

}  // namespace gpuherd
