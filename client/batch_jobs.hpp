#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "gpuherd/client/batch_record.hpp"

namespace gpuherd {

// The jobs of a cluster's batch, as its news leave them.
class BatchJobs {
 public:
  struct Group {
    JobRange jobs;
    std::string name;
    SweepTerms terms;
    JobId submission;  // its first job
  };

  void apply(JobsAdded news);
  void apply(JobChanged news);
  void apply(JobEdited news);

  [[nodiscard]] JobId next_id() const { return {jobs_.size() + 1}; }
  // Those of them that there are.
  [[nodiscard]] JobRanges existing(const JobRanges& jobs) const;
  // It waits for ids.
  [[nodiscard]] const JobSpec& spec(JobId job) const { return jobs_.at(job.value - 1).spec; }
  // As in JobChanged.
  [[nodiscard]] const JobReport& state(JobId job) const { return jobs_.at(job.value - 1).state; }
  [[nodiscard]] JobReport report(JobId job) const;
  [[nodiscard]] const std::vector<AttemptReport>& ended_attempts(JobId job) const {
    return jobs_.at(job.value - 1).attempts;
  }
  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }
  [[nodiscard]] const Group& group_of(JobId job) const;
  [[nodiscard]] const Tally& tally() const { return tally_; }

  // Of an id, a range, a name or a group. Throws if there are none.

  JobRanges select(const std::string& name);

 private:
  struct Job {
    JobSpec spec;
    JobReport state;
    std::vector<AttemptReport> attempts;
    bool is_replaced = false;
  };
  using Index = std::unordered_map<std::string, JobRanges>;

  void replace_earlier(const std::vector<JobSpec>& later);
  const JobRanges* find_by_name(const std::string& name);
  const JobRanges* find_by_values(const std::string& name);
  // A job that has been replaced still belongs to its group.
  [[nodiscard]] JobRanges without_replaced(const JobRanges& jobs, const std::string& group) const;

  std::deque<Job> jobs_;
  std::vector<Group> groups_;
  Tally tally_;
  // Made when they are first needed.
  Index names_;
  JobId first_without_names_{1};
  std::map<std::string, Index> by_values_;
};

}  // namespace gpuherd
