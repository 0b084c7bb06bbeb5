#pragma once

#include <optional>
#include <string>

#include "gpuherd/common/jobs/job.hpp"

namespace gpuherd {

// A job for each command in a file of shell lines, to be run in the current folder. A line that is
// continued takes the next one with it. "-" is standard input.
Submission load_lines(const std::string& path, const std::optional<std::string>& name);

}  // namespace gpuherd
