#pragma once

#include "gpuherd/dispatcher/queue/waiting_jobs.hpp"

namespace gpuherd {

// Jobs that wait for other jobs from inside, and which of those waits could never end.
class NestedWaits {
 public:
  NestedWaits(const JobTable& jobs, const WaitingJobs& waiting, Scheduler& scheduler)
      : jobs_(jobs), waiting_(waiting), scheduler_(scheduler) {}

  void handle(WaitChanged& event);

  // For a client inside the job `caller` that would wait for `jobs`. Empty if that wait can end.
  [[nodiscard]] std::string why_endless(JobId caller, const JobRanges& jobs) const;
  // The unfinished jobs without those that cannot end before `caller` does. Those stay that come
  // from inside a job and lack only what `caller` holds: to pass over them would hide that they
  // have not run.
  [[nodiscard]] JobRanges awaitable_by(JobId caller) const;

 private:
  // The jobs that cannot end before `caller` does, itself included.
  [[nodiscard]] std::set<JobId> stuck_behind(JobId caller) const;
  // The jobs that cannot end for as long as all of `holders` run.
  [[nodiscard]] std::set<JobId> kept_out_by(const std::set<JobId>& holders) const;
  [[nodiscard]] std::set<JobId> callers() const;
  [[nodiscard]] std::set<AllocationId> allocations_of(const std::set<JobId>& jobs) const;

  const JobTable& jobs_;
  const WaitingJobs& waiting_;
  Scheduler& scheduler_;
  std::map<std::uint64_t, WaitChanged> waits_;
};

}  // namespace gpuherd
