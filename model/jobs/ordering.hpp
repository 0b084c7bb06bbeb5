#pragma once

#include <cstddef>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// The order that `after` puts the jobs of one submission in. Jobs are named by position.
class Ordering {
 public:
  explicit Ordering(const Submission& submission);

  // Jobs that wait for each other in a ring; empty if there are none. The rest assume so.
  [[nodiscard]] const std::vector<std::size_t>& cycle() const { return cycle_; }
  // Every job has a higher rank than those it waits for.
  [[nodiscard]] std::size_t rank(std::size_t job) const { return ranks_[job]; }
  // Directly or not.
  [[nodiscard]] bool waits_for(std::size_t later, std::size_t earlier) const;
  // Whether a command, or a job of another submission, runs before it and may make its files.
  [[nodiscard]] bool follows_unknown_work(std::size_t job) const { return follows_unknown_[job]; }

 private:
  void rank_from(std::size_t start, const std::vector<JobSpec>& jobs);

  // The jobs, then one node per sweep that is waited for, which keeps the edges few.
  std::vector<std::vector<std::size_t>> needs_;
  std::vector<Siblings> sweeps_;
  std::vector<std::size_t> ranks_;
  std::vector<bool> follows_unknown_;
  std::vector<std::size_t> cycle_;
  std::size_t next_rank_ = 0;
};

// Its positions, each after those that it waits for.
std::vector<std::size_t> in_order(const Submission& submission);

}  // namespace gpuherd
