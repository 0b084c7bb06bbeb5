// `run -- CMD`: one command, as if the shell had started it.
#pragma once

#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// Returns the exit status that a shell would give.
int run_in_foreground(Queue& queue, JobSpec command, bool json);
// The same with a terminal of its own, for which this process must have the user's.
int run_in_terminal(Queue& queue, JobSpec command);

// Shows a queued job's log while it runs. A call's goes to standard error, and its result follows.
int run_one_job(Queue& queue, Submission submission, bool json);

}  // namespace gpuherd
