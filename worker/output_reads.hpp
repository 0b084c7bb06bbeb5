// An `out` array starts as zeros. So a kernel that reads one, while its caller's array holds
// values, was meant to have it as `inout`.
#pragma once

#include <functional>

#include "gpuherd/worker/mover.hpp"
#include "gpuherd/worker/stage.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// Runs the rows from the caller's values as well as from zeros, and throws if that matters. Does
// nothing where the source or the caller's zeros rule it out. `fill` readies the stage as usual.
void check_outputs_unread(Mover& mover, const Stage& stage, const Tile& tile, Interval rows,
                          const std::function<void()>& fill, const std::function<void()>& launch);

}  // namespace gpuherd
