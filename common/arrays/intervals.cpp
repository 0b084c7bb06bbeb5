#include "gpuherd/common/arrays/intervals.hpp"

namespace gpuherd {

Intervals merged(std::vector<Interval> intervals) {
  std::ranges::sort(intervals);
  Intervals result;
  for (const Interval& next : intervals) {
    if (next.empty()) continue;
    if (!result.empty() && next.begin <= result.back().end) {
      result.back() = result.back().joined_with(next);
    } else {
      result.push_back(next);
    }
  }
  return result;
}

Intervals united(Intervals one, const Intervals& other) {
  one.insert(one.end(), other.begin(), other.end());
  return merged(std::move(one));
}

Intervals without(const Intervals& all, const Intervals& removed) {
  Intervals left;
  for (Interval rest : all) {
    for (const Interval& gap : within(removed, rest)) {
      if (rest.begin < gap.begin) left.push_back({rest.begin, gap.begin});
      rest.begin = gap.end;
    }
    if (!rest.empty()) left.push_back(rest);
  }
  return left;
}

Intervals within(const Intervals& all, Interval bounds) {
  Intervals inside;
  for (auto next = std::ranges::upper_bound(all, bounds.begin, {}, &Interval::end);
       next != all.end() && !next->within(bounds).empty(); ++next)
    inside.push_back(next->within(bounds));
  return inside;
}

Intervals within(const Intervals& one, const Intervals& other) {
  return without(one, without(one, other));
}

std::uint64_t total_size(const Intervals& intervals) {
  std::uint64_t total = 0;
  for (const Interval& interval : intervals) total += interval.size();
  return total;
}

}  // namespace gpuherd
