// Runs of rows or bytes, and sets of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace gpuherd {

// `end` is not included.
struct Interval {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return empty() ? 0 : end - begin; }
  [[nodiscard]] bool empty() const { return end <= begin; }
  [[nodiscard]] Interval within(Interval other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  [[nodiscard]] Interval joined_with(Interval other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  // On both sides, but not below zero.
  [[nodiscard]] Interval widened_by(std::uint64_t margin) const {
    return {begin - std::min(begin, margin), end + margin};
  }
  auto operator<=>(const Interval&) const = default;
};

// In rising order, none empty, and none touching the next.
using Intervals = std::vector<Interval>;

// Takes any intervals.
Intervals merged(std::vector<Interval> intervals);
Intervals united(Intervals one, const Intervals& other);
Intervals without(const Intervals& all, const Intervals& removed);
Intervals within(const Intervals& all, Interval bounds);
Intervals within(const Intervals& one, const Intervals& other);

std::uint64_t total_size(const Intervals& intervals);
inline Interval hull_of(const Intervals& intervals) {
  return intervals.empty() ? Interval{} : Interval{intervals.front().begin, intervals.back().end};
}

}  // namespace gpuherd
