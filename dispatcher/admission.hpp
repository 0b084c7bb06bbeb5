#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/command_jobs.hpp"
#include "gpuherd/dispatcher/core.hpp"
#include "gpuherd/dispatcher/file_jobs.hpp"

namespace gpuherd {

// The ways into the scheduler for a stored job: submitted, retried, or left by an earlier
// dispatcher. Each needs the store to be up to date.
class Admission {
 public:
  Admission(const Core& core, CommandJobs& commands, FileJobs& files)
      : core_(core), commands_(commands), files_(files), attach_timer_(core.loop) {}

  // All or none. Throws for a job that no device could ever run.
  JobRange submit(Submit request, const VisibleDevices& visible);
  // Queues again those that did not succeed, and the jobs that were skipped because of them.
  JobRanges retry(const JobRanges& jobs);
  void recover();
  // Lets a foreground job start, once its client has attached.
  void release(JobId job);

  // Empty unless the job is queued for devices that this dispatcher does not have.
  [[nodiscard]] std::string why_stranded(JobId job) const;
  void forget(JobId job) { stranded_.erase(job); }

 private:
  // What one batch of jobs looks up again and again.
  struct Lookups {
    std::map<std::string, KernelSource> kernels;
    std::map<std::string, JobRanges> names;
    std::map<JobRange, std::optional<JobId>> failures;
    std::vector<std::pair<JobId, JobId>> doomed;  // each with the job that it waits for in vain
  };

  void resolve_names(JobSpec& job, JobRange siblings, Lookups& lookups);
  JobRequest request_for(const JobSpec& job, const SubmissionRecord& origin, Lookups& lookups);
  void readmit(const std::vector<JobId>& jobs);
  void release(JobId id, const JobSpec& job, Lookups& lookups);
  void skip_doomed(const Lookups& lookups);
  Tenant adopt(const JobRecord& record, const JobSpec& spec);
  void cancel_unattached(const std::vector<JobId>& jobs);

  Core core_;
  CommandJobs& commands_;
  FileJobs& files_;
  std::unordered_map<JobId, std::string> stranded_;
  Timer attach_timer_;
  std::set<JobId> unattached_;
};

}  // namespace gpuherd
