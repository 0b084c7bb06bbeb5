#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/store/failures.hpp"
#include "gpuherd/dispatcher/store/job_rows.hpp"

namespace gpuherd {

// The durable queue. Every change is one transaction, and a job's id is never used again. A large
// submission takes many transactions, and no query shows its jobs until it is revealed.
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

  // A group that has terms of its own.
  struct Sweep {
    JobRange jobs;
    SweepTerms terms;
  };
  struct DueHook {
    std::uint64_t id = 0;
    JobId job;
    bool of_sweep = false;
  };
  // A submission on its way in.
  struct Arrival {
    JobRange ids;
    bool foreground = false;
    std::int64_t time = microseconds_now();
    std::size_t stored = 0;
    std::size_t groups_stored = 0;
    JobRange group;

    [[nodiscard]] bool is_complete() const { return stored == ids.size(); }
  };

  Store(const std::string& path, bool fsync);

  [[nodiscard]] JobId next_id() const { return {last_id_.value + 1}; }
  JobRange reserve_ids(std::size_t count);
  // Stores the next jobs. With the last of them the submission counts, also after a crash. If this
  // throws, it is abandoned.
  void add(Arrival& arrival, const SubmissionRecord& origin, const Submission& submission,
           std::size_t count);
  void reveal(JobRange ids) {
    hidden_.erase(ids);
    ++revision_;
  }
  // Changes whenever jobs come, go or get other terms.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }
  [[nodiscard]] JobRanges visible(const JobRanges& jobs) const;
  [[nodiscard]] bool has_abandoned_jobs() const { return !abandoned_.empty(); }
  void remove_abandoned_jobs(std::uint64_t most);
  void update(const std::vector<const JobChange*>& changes);
  // Has these jobs replace the ended ones that have the same `work_key` and a lower id than
  // `before`.
  void replace_earlier(JobRange jobs, JobId before);
  // For a group that takes many transactions to remove. Its name leaves it out from now on.
  void begin_removal(JobRange group);
  void note_log_removed(JobId job);
  // For jobs that are not running.
  void rewrite(const std::vector<std::pair<JobId, JobSpec>>& jobs);
  void rewrite(const Sweep& sweep);
  // The warning goes to `job`, in place of an earlier one.
  void end_hook(std::uint64_t hook, JobId job, std::string_view warning);
  // Also removes the groups, submissions and kernels that are left without jobs. Returns the size
  // of their logs. It is remembered that `failures` among them did not succeed.
  std::uint64_t remove(const std::vector<JobId>& jobs, const JobRanges& failures = {},
                       Removal removal = Removal::trimmed);

  Database& database() { return database_; }
  Failures failures() { return Failures(database_); }

  std::string fact(std::string_view name);
  void set_fact(std::string_view name, std::string_view value);

  std::optional<JobRange> find_submission(std::string_view token);
  std::shared_ptr<const SubmissionRecord> submission_of(JobId job);
  JobSpec spec(JobId job);
  KernelSource kernel(std::string_view id);
  std::vector<StoredJob> jobs(JobRange range, std::uint64_t most);

  // All of these are in order of id. A job bears its own name and its group's.
  std::vector<JobId> ids_within(JobRange range, std::uint64_t most);
  std::vector<JobId> jobs_in(JobState state, JobRange range, std::uint64_t most = UINT64_MAX,
                             std::string_view bearing = "");  // a name only with a state of failure
  std::vector<JobId> replaced_within(JobRange range, std::uint64_t most);
  // Without those that were run in the foreground, or have been replaced.
  std::vector<JobId> skipped_for(JobId failed, JobId from, std::uint64_t most);
  // The jobs and groups that begin within the range, hidden ones too. They may overlap.
  JobRanges named(std::string_view name, JobRange range, std::uint64_t most = UINT64_MAX);

  bool bears(JobId job, std::string_view name);
  // Those that users have put into this "group".
  std::vector<JobId> gathered_in(std::string_view group, JobId from, std::uint64_t most);
  std::vector<std::string> gatherings_within(JobRange range);
  // From its first bearer to its last; nothing if it has none.
  std::optional<JobRange> span_of(std::string_view name);
  // The first job of the submission that `job` came with.
  JobId submission_start(JobId job);

  Tally tally();
  Tally tally(JobRange range);
  std::vector<Group> groups_in(JobState state, std::uint64_t most);
  std::vector<Group> latest_groups_in(JobState state, std::uint64_t most);
  std::vector<Group> latest_groups(std::uint64_t most);
  std::vector<Group> groups_within(JobRange range, std::uint64_t most);
  // Those whose jobs have all ended, oldest first, for as long as `visit` returns true.
  void for_each_ended_group(const std::function<bool(const Group&)>& visit);
  std::uint64_t jobs_in_ended_groups();
  // The group whose removal has begun, if there is one.
  JobRanges leaving();
  Tally tally(const Group& group);
  Group group_of(JobId job);
  std::vector<Group> latest_successful_groups(std::string_view name, std::uint64_t most);
  std::vector<Sweep> sweeps_within(JobRange range);
  // The times that the latest successes took, in microseconds.
  std::vector<std::uint64_t> latest_run_times(JobRange range, std::uint64_t most);
  // Of the latest `most` that have succeeded; 0 if none is known.
  std::uint64_t highest_peak(JobRange range, std::uint64_t most);
  std::vector<AttemptReport> attempts(JobId job) { return read_attempts(database_, job); }
  std::vector<DueHook> hooks_after(std::uint64_t hook, std::uint64_t most);

  std::uint64_t total_log_bytes();
  std::vector<LogSize> oldest_logs(std::uint64_t most);

 private:
  void add_submission(JobRange ids, SubmissionRecord origin,
                      const std::vector<KernelSource>& kernels);
  void insert_jobs(const Arrival& arrival, JobId first, std::span<const JobSpec> jobs);
  void add_to_tally(JobId group, std::uint64_t queued);
  std::vector<JobId> failed_bearers(JobState state, JobRange range, std::uint64_t most,
                                    std::string_view name);
  Tally stored_tally(JobRange groups);
  Tally count(JobRange range);
  std::vector<Group> read_groups(Rows rows) const;

  Database database_;
  JobId last_id_;
  std::uint64_t revision_ = 0;
  std::map<JobRange, std::uint64_t> hidden_;  // with how many of their jobs are stored
  JobRanges abandoned_;
  JobRange cached_range_;
  std::shared_ptr<const SubmissionRecord> cached_submission_;
};

inline constexpr JobRange kAllJobs{{1}, {INT64_MAX}};

}  // namespace gpuherd
