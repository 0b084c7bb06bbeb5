// `run -- CMD`: one command, as if the shell had started it.
#pragma once

#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// Returns the exit status that a shell would give.
int run_in_foreground(Queue& queue, JobSpec command, bool json);

}  // namespace gpuherd
