#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/store/job_rows.hpp"

namespace gpuherd {

// The durable queue. Every change is one transaction, and a job's id is never used again.
class Store {
 public:
  struct Group {
    JobRange jobs;
    std::string name;
  };

  struct LogSize {
    JobId job;
    std::uint64_t bytes = 0;
  };

  Store(const std::string& path, bool fsync);

  [[nodiscard]] JobId next_id() const { return {last_id_.value + 1}; }
  JobRange add(SubmissionRecord origin, const Submission& submission, bool foreground);
  void update(const std::vector<JobChange>& changes);
  void note_log_removed(JobId job);
  // Also removes the groups, submissions and kernels that are left without jobs.
  void remove(const std::vector<JobId>& jobs);

  Database& database() { return database_; }

  std::string fact(std::string_view name);
  void set_fact(std::string_view name, std::string_view value);

  std::optional<JobRange> find_submission(std::string_view token);
  std::shared_ptr<const SubmissionRecord> submission_of(JobId job);
  JobSpec spec(JobId job);
  KernelSource kernel(std::string_view id);
  std::vector<StoredJob> jobs(JobRange range, std::uint64_t most) {
    return read_jobs(database_, range, most);
  }

  std::vector<JobId> jobs_in(JobState state, JobRange range, std::uint64_t most = UINT64_MAX);
  // In order of id.
  std::vector<JobId> jobs_in(std::span<const JobState> states, const JobRanges& ranges);
  // The oldest finished jobs, with their states.
  std::vector<std::pair<JobId, JobState>> finished_within(JobRange range, std::uint64_t most);
  JobRanges named(std::string_view name);
  // The first job of the submission that `job` came with.
  JobId submission_start(JobId job);

  Tally tally();
  Tally tally(JobRange range);
  std::vector<Group> groups_in(JobState state, std::uint64_t most);
  std::vector<Group> latest_groups_in(JobState state, std::uint64_t most);
  std::vector<Group> latest_groups(std::uint64_t most);
  std::vector<Group> groups_within(JobRange range, std::uint64_t most);
  Tally tally(const Group& group);

  std::uint64_t total_log_bytes();
  std::vector<LogSize> oldest_logs(std::uint64_t most);

 private:
  Tally stored_tally(JobId group);

  Database database_;
  JobId last_id_;
  JobRange cached_range_;
  std::shared_ptr<const SubmissionRecord> cached_submission_;
};

inline constexpr JobRange kAllJobs{{1}, {INT64_MAX}};

}  // namespace gpuherd
