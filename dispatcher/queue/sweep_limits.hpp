#pragma once

#include <map>

#include "gpuherd/dispatcher/queue/job_table.hpp"

namespace gpuherd {

// The limits that the jobs of a sweep have together. It says which jobs they hold back or end.
class SweepLimits {
 public:
  // One with terms of its own, for as long as it has unfinished jobs.
  struct Sweep : SweepChanged {
    std::map<Rank, WorkId> let_through;  // pending or running, under `max_running`
    std::map<Rank, WorkId> throttled;
  };
  struct Doomed {
    JobId job;
    std::string reason;
  };

  SweepLimits(JobTable& jobs, const Dependencies& dependencies)
      : jobs_(jobs), dependencies_(dependencies) {}

  // Returns the pending jobs that must ask `let_through` again.
  std::vector<QueuedJob*> change(const SweepChanged& event);

  // Returns the job that is throttled for it, which may be this very one, or null.
  QueuedJob* let_through(QueuedJob& job);
  void remove(const QueuedJob& job);
  // A throttled job of the same sweep for which there is room now, or null.
  QueuedJob* take_unthrottled(JobId sibling);

  // Returns the sweep's first job if this end has made its `on_end` due.
  JobId note_end(JobId job, JobState state);

  [[nodiscard]] bool has_doomed() const { return !failed_.empty(); }
  // The next job to cancel because of `max_failures`. It may have started.
  std::optional<Doomed> take_doomed();

  [[nodiscard]] bool has_throttled(JobId sibling) const {
    return sweep_of(sibling) != nullptr && !sweep_of(sibling)->throttled.empty();
  }
  // Null for a job whose sweep has no terms.
  [[nodiscard]] const Sweep* sweep_of(JobId job) const;
  [[nodiscard]] const std::map<JobId, Sweep>& all() const { return sweeps_; }
  // The sweeps whose `on_end` or `max_failures` depends on how their jobs have ended.
  [[nodiscard]] JobRanges that_count() const;

 private:
  Sweep* find(JobId job);
  void check_failures(const Sweep& sweep);

  JobTable& jobs_;
  const Dependencies& dependencies_;

  std::map<JobId, Sweep> sweeps_;     // by their last jobs
  std::vector<SweepChanged> failed_;  // their ranges shrink as the jobs are cancelled
};

}  // namespace gpuherd
