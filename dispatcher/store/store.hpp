#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/store/codes.hpp"
#include "gpuherd/dispatcher/store/failures.hpp"
#include "gpuherd/dispatcher/store/group_queries.hpp"
#include "gpuherd/dispatcher/store/job_queries.hpp"

namespace gpuherd {

// The durable queue. Every change is one transaction, and a job's id is never used again. A large
// submission takes many transactions, and no query shows its jobs until it is revealed.
class Store {
 public:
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
    hidden_.stored.erase(ids);
    ++revision_;
  }
  // Changes whenever jobs come, go or get other terms.
  [[nodiscard]] std::uint64_t revision() const { return revision_; }
  [[nodiscard]] JobRanges visible(const JobRanges& jobs) const { return hidden_.visible(jobs); }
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
  void rewrite(const SweepRow& sweep);
  // The warning goes to `job`, in place of an earlier one.
  void end_hook(std::uint64_t hook, JobId job, std::string_view warning);
  // Also removes the groups, submissions and kernels that are left without jobs. Returns the size
  // of their logs. It is remembered that `failures` among them did not succeed.
  std::uint64_t remove(const std::vector<JobId>& jobs, const JobRanges& failures = {},
                       Removal removal = Removal::trimmed);

  Database& database() { return database_; }
  JobQueries jobs() { return {database_, hidden_}; }
  GroupQueries groups() { return {database_, hidden_}; }
  Codes codes() { return Codes(database_); }
  Failures failures() { return Failures(database_); }

  std::string fact(std::string_view name);
  void set_fact(std::string_view name, std::string_view value);

  std::optional<JobRange> find_submission(std::string_view token);
  std::shared_ptr<const SubmissionRecord> submission_of(JobId job);
  JobSpec spec(JobId job);
  KernelSource kernel(std::string_view id);
  // The first job of the submission that `job` came with.
  JobId submission_start(JobId job);
  std::vector<DueHook> hooks_after(std::uint64_t hook, std::uint64_t most);

 private:
  void add_submission(JobRange ids, SubmissionRecord origin,
                      const std::vector<KernelSource>& kernels);
  void insert_jobs(const Arrival& arrival, JobId first, std::span<const JobSpec> jobs);
  void note_own_code(JobId id, const JobSpec& job);
  void add_to_tally(JobId group, std::uint64_t queued);

  Database database_;
  JobId last_id_;
  std::uint64_t revision_ = 0;
  HiddenJobs hidden_;
  JobRanges abandoned_;
  JobRange cached_range_;
  std::shared_ptr<const SubmissionRecord> cached_submission_;
};

}  // namespace gpuherd
