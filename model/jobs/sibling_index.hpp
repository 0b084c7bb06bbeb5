#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Finds the jobs of a submission that Siblings with a name stand for.
class SiblingIndex {
 public:
  explicit SiblingIndex(const Submission& submission) : submission_(submission) {}

  // In order, and without names.
  std::vector<Siblings> runs_of(const Siblings& siblings);

 private:
  const Submission& submission_;
  std::unordered_map<std::string_view, std::vector<Siblings>> runs_;  // made when first needed
};

// Adds `next` to runs that are in order, joined to the last one if it follows at once.
void add_run(std::vector<Siblings>& runs, const Siblings& next);

}  // namespace gpuherd
