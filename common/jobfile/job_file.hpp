// From a job file to the jobs it stands for, with everything checked that can be without a
// dispatcher. An error names the file, the place and the likely fix.
#pragma once

#include <string>

#include "gpuherd/common/jobs/job.hpp"

namespace gpuherd {

// "-" is standard input.
Submission load_job_file(const std::string& path);
// `name` is what errors call the text; its relative paths start at `folder`.
Submission parse_job_file(const std::string& name, std::string text, const std::string& folder);

}  // namespace gpuherd
