// An `out` array starts as zeros. So a kernel that reads one, while its caller's array holds
// values, was meant to have it as `inout`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpuherd/worker/mover.hpp"
#include "gpuherd/worker/stage.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// Tells that by running some rows from the caller's values as well.
class OutputReadCheck {
 public:
  OutputReadCheck(Mover& mover, const Stage& stage, const Tile& tile, Interval rows);

  // False if the source or the caller's zeros rule it out.
  [[nodiscard]] bool is_needed() const { return !suspects_.empty(); }
  // On a stage that has been filled as usual.
  void run_from_callers_values(const std::function<void()>& launch);
  // After the usual launch, and before its results are stored. Throws if they differ.
  void compare();

 private:
  void compare(std::size_t argument, Bytes piece, Bytes other, std::uint64_t at) const;

  Mover& mover_;
  const Stage& stage_;
  const Tile& tile_;
  Interval rows_;
  std::vector<std::size_t> suspects_;
  std::vector<std::string> results_;  // by argument
};

}  // namespace gpuherd
