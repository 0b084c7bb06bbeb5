#pragma once

#include <set>
#include <tuple>
#include <vector>

#include "gpuherd/model/ids.hpp"

namespace gpuherd {

// Ranges of jobs, found by a job that they contain, in a time that grows only with those found.
class RangeIndex {
 public:
  void insert(JobRange range);
  void erase(JobRange range);
  std::vector<JobRange> take_those_with(JobId job);

 private:
  // Each range is filed under the smallest aligned block of ids that holds it. So it spans that
  // block's middle, and only one of its ends decides whether it contains a job of the block.
  using Block = std::pair<int, std::uint64_t>;  // the power of two, and which block of that size
  using Entry = std::tuple<Block, JobId, JobId>;
  static Block block_of(JobRange range);

  std::set<Entry> by_first_;
  std::set<Entry> by_last_;
  int largest_ = 0;
};

}  // namespace gpuherd
