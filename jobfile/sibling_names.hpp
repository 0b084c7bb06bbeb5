#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/model/jobs/value_filter.hpp"

namespace gpuherd {

// What the names in the `after` of a submission's jobs stand for.
class SiblingNames {
 public:
  SiblingNames(const Submission& submission, const QueueLookup& in_queue)
      : submission_(submission), in_queue_(in_queue) {}

  // Jobs may share a name, which then stands for all of them.
  void claim(const std::string& name, const Siblings& jobs);
  // Once all jobs are there.
  void finish();

  // Adds jobs of the submission, or the name for the queue to look up. Throws if neither has it.
  void resolve(const std::string& name, const JobSpec& waiter, std::vector<Dependency>& into);

 private:
  using Runs = std::vector<Siblings>;

  const Runs* find_by_name(const std::string& name);
  const Runs* find_by_values(const ValueFilter& filter);
  bool is_in_queue(const std::string& name);
  [[noreturn]] void refuse(const std::string& name, const JobSpec& waiter) const;

  const Submission& submission_;
  const QueueLookup& in_queue_;
  std::unordered_map<std::string, Runs> names_;
  std::set<std::string> groups_;
  std::unordered_map<std::string, std::unordered_map<std::string, Runs>> by_values_;
  std::unordered_map<std::string, bool> queued_;
  bool lists_made_up_names_ = false;
};

// `train[seed]` as `train[seed=3]`, for a job whose own seed is 3. Other names stay as they are.
std::string with_own_values(const std::string& name, const JobSpec& waiter);

}  // namespace gpuherd
