// The copies of a `reduce` array are combined by its `op`, which the kernel may not use. So two
// blocks are run apart and together: their results must fit that `op`.
#pragma once

#include "gpuherd/worker/reach_probe.hpp"

namespace gpuherd {

// Tries the first two blocks of `rows`, unless they are very large. Throws an Error that names the
// array.
void probe_reductions(Mover& mover, Stage& stage, ProbedCall probed, Interval rows,
                      std::uint64_t block);

}  // namespace gpuherd
