#pragma once

#include <functional>

#include "gpuherd/common/sqlite/sqlite.hpp"
#include "gpuherd/dispatcher/store/hidden_jobs.hpp"
#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

// A run of jobs that share a name and a line of `status`.
struct JobGroupRow {
  JobRange jobs;
  std::string name;
};

// A group that has terms of its own.
struct SweepRow {
  JobRange jobs;
  SweepTerms terms;
};

// What can be asked about stored groups, and how many of their jobs are in each state.
class GroupQueries {
 public:
  GroupQueries(Database& database, const HiddenJobs& hidden)
      : database_(database), hidden_(hidden) {}

  JobGroupRow of(JobId job);
  std::vector<JobGroupRow> within(JobRange range, std::uint64_t most);
  std::vector<JobGroupRow> in_state(JobState state, std::uint64_t most);
  std::vector<JobGroupRow> latest_in_state(JobState state, std::uint64_t most);
  std::vector<JobGroupRow> latest(std::uint64_t most);
  std::vector<JobGroupRow> latest_successful(std::string_view name, std::uint64_t most);
  std::vector<SweepRow> sweeps_within(JobRange range);

  // Visits those whose jobs have all ended, oldest first, for as long as `visit` returns true.
  void for_each_ended(const std::function<bool(const JobGroupRow&)>& visit);
  std::uint64_t jobs_in_ended();
  // The group whose removal has begun, if there is one.
  JobRanges leaving();

  Tally tally();
  Tally tally(JobRange range);
  Tally tally(const JobGroupRow& group);
  // This counts one by one, and hidden jobs too.
  Tally count(JobRange range);

 private:
  Tally stored_tally(JobRange groups);
  [[nodiscard]] std::vector<JobGroupRow> read(Rows rows) const;

  Database& database_;
  const HiddenJobs& hidden_;
};

}  // namespace gpuherd
