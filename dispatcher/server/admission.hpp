#pragma once

#include <map>
#include <string>
#include <vector>

#include "gpuherd/common/wire/client_protocol.hpp"
#include "gpuherd/dispatcher/placement/eligibility.hpp"
#include "gpuherd/dispatcher/server/job_loop.hpp"

namespace gpuherd {

// Turns stored jobs into the events by which they enter the queue: when they are submitted, when
// they are retried, and when a dispatcher starts.
class Admission {
 public:
  Admission(const std::vector<Device>& devices, Store& store, JobLoop& jobs)
      : devices_(devices), store_(store), jobs_(jobs) {}

  // All or none. Throws for a job that no device could ever run.
  JobRange submit(SubmissionRecord origin, Submission submission, bool foreground);
  // Queues again those that did not succeed, and the jobs that were skipped because of them.
  JobRanges retry(const JobRanges& jobs);
  void recover() { admit(store_.jobs_in(kUnfinishedStates, {kAllJobs})); }
  // Lets a foreground job start, once its client has attached.
  void release(JobId job);

 private:
  // What one batch of jobs looks up again and again.
  struct Lookups {
    std::map<std::string, KernelSource> kernels;
    std::map<std::string, JobRanges> names;
    std::map<JobRange, std::string> dooms;
    std::vector<Released> doomed;
  };

  void resolve_names(JobSpec& job, JobRange siblings, Lookups& lookups);
  Needs needs_of(const JobSpec& job, const SubmissionRecord& origin, Lookups& lookups);
  void admit(const std::vector<JobId>& jobs);
  void release(JobId id, const JobSpec& job, Lookups& lookups);
  void skip_doomed(Lookups& lookups);

  const std::vector<Device>& devices_;
  Store& store_;
  JobLoop& jobs_;
};

}  // namespace gpuherd
