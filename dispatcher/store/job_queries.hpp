#pragma once

#include "gpuherd/dispatcher/store/hidden_jobs.hpp"
#include "gpuherd/dispatcher/store/job_rows.hpp"

namespace gpuherd {

struct LogSize {
  JobId job;
  std::uint64_t bytes = 0;
};

// What can be asked about stored jobs. Answers are in order of id. A job bears its own name and its
// group's.
class JobQueries {
 public:
  JobQueries(Database& database, const HiddenJobs& hidden) : database_(database), hidden_(hidden) {}

  std::vector<StoredJob> read(JobRange range, std::uint64_t most);
  std::vector<AttemptReport> attempts(JobId job) { return read_attempts(database_, job); }
  std::vector<JobId> ids_within(JobRange range, std::uint64_t most);
  // A name may be given only with a state of failure.
  std::vector<JobId> in_state(JobState state, JobRange range, std::uint64_t most = UINT64_MAX,
                              std::string_view bearing = "");
  std::vector<JobId> replaced_within(JobRange range, std::uint64_t most);
  // This leaves out those that were run in the foreground, or have been replaced.
  std::vector<JobId> skipped_for(JobId failed, JobId from, std::uint64_t most);

  // The jobs and groups that begin within the range, hidden ones too. They may overlap.
  JobRanges named(std::string_view name, JobRange range, std::uint64_t most = UINT64_MAX);
  bool bears(JobId job, std::string_view name);
  // From the first job that bears the name to the last. Nothing if none does.
  std::optional<JobRange> span_of(std::string_view name);
  // The jobs that users have put into this "group".
  std::vector<JobId> gathered_in(std::string_view group, JobId from, std::uint64_t most);
  std::vector<std::string> gatherings_within(JobRange range);

  // The times that the latest successes took, in microseconds.
  std::vector<std::uint64_t> latest_run_times(JobRange range, std::uint64_t most);
  // Of the latest `most` that have succeeded; 0 if none is known.
  std::uint64_t highest_peak(JobRange range, std::uint64_t most);
  std::uint64_t total_log_bytes();
  std::vector<LogSize> oldest_logs(std::uint64_t most);

 private:
  std::vector<JobId> failed_bearers(JobState state, JobRange range, std::uint64_t most,
                                    std::string_view name);

  Database& database_;
  const HiddenJobs& hidden_;
};

}  // namespace gpuherd
