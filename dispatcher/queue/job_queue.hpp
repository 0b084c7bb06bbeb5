#pragma once

#include "gpuherd/dispatcher/queue/attempts.hpp"
#include "gpuherd/dispatcher/queue/nested_waits.hpp"

namespace gpuherd {

// The one owner of every unfinished job. Events go in, and changes to store and effects come out.
// It has no I/O and no clock, so the server, the tests and the simulations drive the same code.
class JobQueue {
 public:
  JobQueue(Scheduler& scheduler, const QueuePolicy& policy)
      : scheduler_(scheduler),
        waiting_(jobs_, scheduler, policy.slice),
        claims_(jobs_, scheduler, suspensions_, policy.enforces_memory),
        attempts_(jobs_, scheduler, waiting_, suspensions_, claims_, policy) {}

  void apply(Event event, Moment now);
  // Starts what can be started. Replaces `effects` with all that is to be done since the last call.
  void decide(Moment now, Effects& effects);
  std::vector<JobChange> take_changes() { return jobs_.take_changes(); }
  // When `decide` must be called even if nothing happens.
  [[nodiscard]] std::optional<Time> next_deadline() const;
  // Before many jobs are admitted.
  void reserve(std::size_t more_jobs) { jobs_.reserve(more_jobs); }

  [[nodiscard]] const JobTable& jobs() const { return jobs_; }
  [[nodiscard]] const WaitingJobs& waiting() const { return waiting_; }
  [[nodiscard]] const Dependencies& dependencies() const { return waiting_.dependencies(); }
  [[nodiscard]] const Suspensions& suspensions() const { return suspensions_; }
  [[nodiscard]] const NestedWaits& nested_waits() const { return nested_waits_; }
  [[nodiscard]] const Scheduler& scheduler() const { return scheduler_; }

  [[nodiscard]] std::size_t unfinished_jobs() const { return jobs_.all().size(); }
  [[nodiscard]] bool is_unfinished(JobId job) const { return jobs_.find(job) != nullptr; }
  [[nodiscard]] JobRanges unfinished_within(const JobRanges& jobs) const {
    return dependencies().unfinished("").within(jobs);
  }
  // The jobs that are to end, and have not yet.
  [[nodiscard]] JobRanges cancelled_within(const JobRanges& jobs) const;
  // True for a job that is in the queue and has not started.
  [[nodiscard]] bool is_waiting(JobId job) const {
    return is_unfinished(job) && !jobs_.find(job)->has_started();
  }
  [[nodiscard]] bool is_held(JobId job) const {
    return is_unfinished(job) && jobs_.find(job)->status.held;
  }

  // True for a running job that has an allocation of its own, and has not been told to stop.
  [[nodiscard]] bool can_be_suspended(JobId job) const;
  // True if nothing runs but suspended jobs, which would not end by themselves.
  [[nodiscard]] bool is_drained() const;
  // True for a running job whose end cannot be heard of just now.
  [[nodiscard]] bool is_out_of_reach(const QueuedJob& job) const;
  // A priority that puts a job ahead of all others.
  [[nodiscard]] std::int32_t front_priority() const {
    return std::min(highest_priority_, INT32_MAX - 1) + 1;
  }

 private:
  void handle(Admitted& event);
  void handle(Updated& event);
  void handle(const HeldByUser& event);
  void handle(const SuspendedByUser& event);
  void handle(const FinishedByUser& event);
  void handle(Cancelled& event);

  Scheduler& scheduler_;
  JobTable jobs_;
  WaitingJobs waiting_;
  Suspensions suspensions_{jobs_, scheduler_};
  Claims claims_;
  Attempts attempts_;
  NestedWaits nested_waits_{jobs_, waiting_, scheduler_};
  std::int32_t highest_priority_ = 0;  // since the queue was last empty
  std::vector<Decision> decisions_;    // kept only to spare allocations
};

}  // namespace gpuherd
