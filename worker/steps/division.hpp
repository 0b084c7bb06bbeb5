// How the rows of steps are divided among a team. It is pure, so every member comes to the same
// result.
#pragma once

#include <optional>
#include <vector>

#include "gpuherd/model/jobs/steps.hpp"

namespace gpuherd {

// By member, from 0 to 1. One with 0 takes no part.
using Shares = std::vector<double>;

// In proportion to `speeds`, but none above its `most`. Nothing if those do not add up to 1.
std::optional<Shares> divide(const std::vector<double>& speeds, const Shares& most);

// In seconds for one repeat.
struct Timing {
  std::vector<double> alone;  // what each member would take for all rows; infinite if it has none
  double exchange = 0;        // what working together adds
};

// Nothing unless the time that it saves in the repeats that are left is worth the move.
std::optional<Shares> better_division(const Shares& current, const Timing& timing,
                                      const Shares& most, std::uint64_t repeats_left,
                                      std::uint64_t divided_bytes);

struct Division {
  Shares shares;
  // Both by member: the rows of each step, and the bytes of each array that it may ever need.
  std::vector<std::vector<Interval>> rows;
  std::vector<std::vector<Intervals>> extents;

  static Division of(const StepList& list, const std::vector<BoundArgument>& arrays, Shares shares);
  // All of the array for each member that takes part.
  [[nodiscard]] std::vector<Intervals> everywhere(std::uint64_t bytes) const;
};

}  // namespace gpuherd
