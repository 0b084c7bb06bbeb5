// A read just outside a block's rows neither faults nor leaves a mark. So a few blocks are run by
// themselves, with one poison after another around their rows: their results must not change.
#pragma once

#include "gpuherd/worker/stage.hpp"

namespace gpuherd {

struct ProbedCall {
  const KernelCall& call;
  const Kernel& kernel;
  std::vector<KernelArgument> arguments;  // but for those that get a window
  const std::vector<bool>& unprotected;   // see Signature::check
  Stage::Load load;
};

// Tries the first, the middle and the last blocks of `rows`. Throws an Error that names the array.
void probe_reach(Mover& mover, Stage& stage, ProbedCall probed, Interval rows);

}  // namespace gpuherd
