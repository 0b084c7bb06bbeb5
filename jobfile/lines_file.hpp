#pragma once

#include <optional>
#include <string>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// A job for each command in a file of shell lines, to be run in the current folder. A line that is
// continued takes the next one with it. One that only sets something holds for those after it, and
// `wait` makes those wait for the earlier ones. "-" is standard input.
Submission load_lines(const std::string& path, const std::optional<std::string>& name,
                      const std::string& shell = "");

}  // namespace gpuherd
