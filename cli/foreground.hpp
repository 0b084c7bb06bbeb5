// `run -- CMD`: one command, as if the shell had started it.
#pragma once

#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// Returns the exit status that a shell would give.
int run_in_foreground(Queue& queue, JobSpec command, bool json);
// The same with a terminal of its own, for which this process must have the user's.
int run_in_terminal(Queue& queue, JobSpec command);

// Shows a call's log on standard error while it runs, and then prints its result.
int run_one_call(Queue& queue, Submission call, bool json);

}  // namespace gpuherd
