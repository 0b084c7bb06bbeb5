#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/common/jobs/file_plan.hpp"
#include "gpuherd/dispatcher/core.hpp"
#include "gpuherd/dispatcher/workers.hpp"

namespace gpuherd {

// Kernel jobs on files, from opening their inputs to publishing their outputs. The queue notes when
// the outputs are sealed, so that a job whose input is its output is never applied twice.
class FileJobs {
 public:
  FileJobs(const Core& core, Workers& workers) : core_(core), workers_(workers) {}

  void open(const OpenFiles& order);
  void close(const CloseKernelJob& order);
  [[nodiscard]] const KernelRun& run_of(JobId job) const { return jobs_.at(job)->run; }
  [[nodiscard]] std::size_t under_way() const { return jobs_.size(); }

  // For a job that an earlier dispatcher left running. Whether that has finished it.
  bool recover(const JobRecord& record, const JobSpec& spec);

 private:
  struct Job {
    Attempt attempt;
    JobSpec spec;
    std::shared_ptr<const SubmissionRecord> origin;
    FilePlan plan;
    KernelRun run;
  };

  void begin(const std::shared_ptr<Job>& job);
  void on_opened(Job& job);
  void publish(const std::shared_ptr<Job>& job);
  void abandon(const std::shared_ptr<Job>& job, JobState outcome, const std::string& reason);
  void end(Attempt attempt, JobState outcome, const std::string& reason);

  Core core_;
  Workers& workers_;
  std::unordered_map<JobId, std::shared_ptr<Job>> jobs_;
};

std::vector<Share> name_shares(const std::vector<Device>& devices,
                               const std::vector<RowsOnDevice>& shares);

}  // namespace gpuherd
