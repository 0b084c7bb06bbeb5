// What `run` and `submit` were asked to run.
#pragma once

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/common/jobs/job.hpp"

namespace gpuherd {

// Its `after` may also name jobs in the queue.
Submission read_job_file(const std::string& path);
// Job options override what a job file says.
Submission read_submission(const Call& call);

}  // namespace gpuherd
