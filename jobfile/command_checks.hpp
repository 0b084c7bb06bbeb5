#pragma once

#include <string>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// What the commands among `jobs` will probably not do as their author meant, with a few examples of
// each kind. They are warnings, since such a command can be right, or fails by itself if it is not.
std::vector<std::string> check_commands(const std::vector<JobSpec>& jobs,
                                        const Environment& submitter);

}  // namespace gpuherd
