#pragma once

#include "gpuherd/dispatcher/queue/claims.hpp"
#include "gpuherd/dispatcher/queue/waiting_jobs.hpp"

namespace gpuherd {

struct QueuePolicy {
  std::size_t slice = 400;  // the jobs that one turn of the loop changes for one cause
  Seconds least_run{30};    // of a job that has just come back from giving way
  bool enforces_memory = false;
  std::string boot;  // differs after every reboot
};

// One attempt of a job, from its allocation to what its outcome means for the job.
class Attempts {
 public:
  Attempts(JobTable& jobs, Scheduler& scheduler, WaitingJobs& waiting, Suspensions& suspensions,
           Claims& claims, QueuePolicy policy)
      : jobs_(jobs),
        scheduler_(scheduler),
        waiting_(waiting),
        suspensions_(suspensions),
        claims_(claims),
        policy_(std::move(policy)) {}

  void follow(Allocate& decision);
  void follow(const Revoke& decision);
  // Acts on what has been found out about failures that were in doubt. False if nothing has.
  bool follow_rulings();
  // For an attempt that an earlier dispatcher started.
  void recover(QueuedJob& job);
  void cancel(QueuedJob& job, std::string reason);

  void handle(AttemptProgressed& event);
  void handle(const SealChanged& event);

  void handle(AttemptEnded& event);
  void handle(DeviceFaulted& event);
  void handle(const DevicesAdded& event);

 private:
  // These turn the outcome of an attempt that is not to count into `running`.
  static void allow_for_eviction(QueuedJob& job, AttemptEnded& event);
  void try_larger_card(QueuedJob& job, const Slot& slot, AttemptEnded& event);
  void judge_devices(QueuedJob& job, AttemptEnded& event);

  void follow(QueuedJob& job, const HealthTracker::Ruling& ruling);
  void release_allocation(QueuedJob& job, const AttemptEnded& event);

  JobTable& jobs_;
  Scheduler& scheduler_;
  WaitingJobs& waiting_;
  Suspensions& suspensions_;
  Claims& claims_;
  QueuePolicy policy_;
};

}  // namespace gpuherd
