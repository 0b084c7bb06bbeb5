#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/model/jobs/ranges.hpp"
#include "gpuherd/model/jobs/sibling_index.hpp"

namespace gpuherd {

// Between the runs of a batch, a job is known by what it does and by what it waits for. So one that
// has changed, and all that follow it, count as not done.
class Fingerprints {
 public:
  // Its jobs get the next ids. In `order`, each position comes after those that it waits for.
  void add(const Submission& submission, const std::vector<std::size_t>& order);

  [[nodiscard]] const std::string& of(JobId job) const { return prints_[job.value - 1]; }
  [[nodiscard]] const std::vector<std::string>& all() const { return prints_; }

 private:
  std::vector<std::string> prints_;
  // Jobs that do the same are told apart by their order.
  std::unordered_map<std::string, std::size_t> twins_;
};

// The same text for jobs that do the same.
std::string what_it_does(const JobSpec& job);
// True for a kernel job whose output is not there.
bool lacks_an_output(const JobSpec& job);

// True if the two would do the same work, on however many devices.
bool does_the_same(JobSpec one, const JobSpec& other);

// For ids, or for siblings in a submission whose ids start at `first`.
JobRanges ids_of(const Dependency& dependency, SiblingIndex& siblings, JobId first);

}  // namespace gpuherd
