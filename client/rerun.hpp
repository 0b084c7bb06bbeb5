#pragma once

#include "gpuherd/client/queue.hpp"

namespace gpuherd {

struct Rerun {
  JobRanges jobs;
  JobRanges without_code;  // of the earlier ones: those whose code was not recorded
};

// Queues each job anew, with its submitter's environment and the code that it ran.
Rerun rerun(Queue& queue, const JobRanges& jobs, const std::optional<JobEdit>& edit);

}  // namespace gpuherd
