#include "gpuherd/dispatcher/queue/range_index.hpp"

#include <algorithm>
#include <bit>

namespace gpuherd {

RangeIndex::Block RangeIndex::block_of(JobRange range) {
  const int power = static_cast<int>(std::bit_width(range.first.value ^ range.last.value));
  return {power, range.first.value >> power};
}

void RangeIndex::insert(JobRange range) {
  const Block block = block_of(range);
  largest_ = std::max(largest_, block.first);
  by_first_.emplace(block, range.first, range.last);
  by_last_.emplace(block, range.last, range.first);
}

void RangeIndex::erase(JobRange range) {
  by_first_.erase({block_of(range), range.first, range.last});
  by_last_.erase({block_of(range), range.last, range.first});
}

std::vector<JobRange> RangeIndex::take_those_with(JobId job) {
  std::vector<JobRange> found;
  for (int power = 0; power <= largest_ && !by_first_.empty(); ++power) {
    const Block block{power, job.value >> power};
    if (power > 0 && ((job.value >> (power - 1)) & 1U) != 0) {
      for (auto entry = by_last_.lower_bound({block, job, {}});
           entry != by_last_.end() && std::get<0>(*entry) == block; ++entry)
        found.push_back({std::get<2>(*entry), std::get<1>(*entry)});
    } else {
      for (auto entry = by_first_.lower_bound({block, {}, {}});
           entry != by_first_.end() && std::get<0>(*entry) == block && std::get<1>(*entry) <= job;
           ++entry)
        found.push_back({std::get<1>(*entry), std::get<2>(*entry)});
    }
  }
  for (const JobRange& range : found) erase(range);
  return found;
}

}  // namespace gpuherd
