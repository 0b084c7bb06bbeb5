// What `run` and `submit` were asked to run.
#pragma once

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/common/jobs/job.hpp"

namespace gpuherd {

// Job options override what a job file says.
Submission read_submission(const Call& call);

// The items of options that may be repeated and hold commas.
std::vector<std::string> split_commas(const std::vector<std::string>& lists);
std::int64_t parse_option(const char* option, const std::string& text, std::int64_t least,
                          std::int64_t most);

}  // namespace gpuherd
