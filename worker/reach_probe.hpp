// A read just outside a block's rows neither faults nor leaves a mark. So a few blocks are run by
// themselves, with each poison, with ones and with the true neighbours around their rows: their
// results must not change.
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

// Probing takes as long as twelve rows of blocks. For a call with no more, it is cheaper to give
// every launch all of its inputs, and thorough guards. Does that if they are small enough.
bool hold_inputs_instead_of_probing(KernelCall& call);

// Tries the first, the middle and the last blocks of `rows`. Throws an Error that names the array.
void probe_reach(Mover& mover, Stage& stage, ProbedCall probed, Interval rows);

}  // namespace gpuherd
