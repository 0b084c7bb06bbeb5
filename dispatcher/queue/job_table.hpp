#pragma once

#include <set>
#include <unordered_map>
#include <utility>

#include "gpuherd/dispatcher/queue/effects.hpp"
#include "gpuherd/dispatcher/queue/job.hpp"

namespace gpuherd {

struct Moment {
  Time steady{};
  std::int64_t microseconds = 0;  // since 1970
};

// The unfinished jobs, with the changes to store and the effects that they have given rise to.
class JobTable {
 public:
  QueuedJob& add(QueuedJob job);
  void remove(const QueuedJob& job);
  // To grow the tables when they are large would hold everyone up.
  void reserve(std::size_t more_jobs);

  // These give null unless the job is unfinished.
  QueuedJob* find(JobId id);
  [[nodiscard]] const QueuedJob* find(JobId id) const;
  QueuedJob* find(WorkId work);
  [[nodiscard]] const QueuedJob* find(WorkId work) const;
  // Null unless that is the attempt that its job runs now.
  QueuedJob* find_running(AttemptId attempt);
  [[nodiscard]] bool is_current(AttemptId attempt) const;
  [[nodiscard]] const std::unordered_map<WorkId, QueuedJob>& all() const { return jobs_; }
  [[nodiscard]] const std::set<JobId>& running() const { return running_; }

  // The only place where a state changes. It notes the job for the store, also if the state stays.
  JobChange& move_to(QueuedJob& job, JobState state);
  void note(QueuedJob& job) { move_to(job, job.status.state); }
  std::vector<JobChange> take_changes() { return std::exchange(changes_, {}); }

  using Order = decltype(JobEffect::order);
  void order_at_once(const QueuedJob& job, Order order);
  void order_once_stored(const QueuedJob& job, Order order);
  Effects& effects() { return effects_; }

  void set_clock(Moment now) { now_ = now; }
  [[nodiscard]] const Moment& now() const { return now_; }

 private:
  std::unordered_map<WorkId, QueuedJob> jobs_;
  std::unordered_map<JobId, WorkId> work_of_;
  std::set<JobId> running_;
  std::vector<JobChange> changes_;
  Effects effects_;
  Moment now_;
};

}  // namespace gpuherd
