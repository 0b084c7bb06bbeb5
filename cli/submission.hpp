// What `run` and `submit` were asked to run.
#pragma once

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/common/jobs/job.hpp"

namespace gpuherd {

// Job options override what a job file says. Prints the warnings that the jobs deserve.
Submission read_submission(const Call& call);

}  // namespace gpuherd
