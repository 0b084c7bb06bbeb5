// The files that a job is known to read and write.
#pragma once

#include <vector>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Each path once, both as it was typed and with its links followed. None for a command.
std::vector<PathUse> path_uses_of(const JobSpec& job);

// Fills in `real_paths`. The submitter does this, since a file system may hang.
void follow_links(KernelWork& work);

}  // namespace gpuherd
