// From a job file to the jobs it stands for, with everything checked that can be without a
// dispatcher. An error names the file, the place and the likely fix.
#pragma once

#include <functional>
#include <string>

#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Whether the queue has a job with this name or id. Without one, `after` may only name jobs of the
// file.
using QueueLookup = std::function<bool(const std::string&)>;

// "-" is standard input.
Submission load_job_file(const std::string& path, const QueueLookup& in_queue = {});
// `name` is what errors call the text; its relative paths start at `folder`.
Submission parse_job_file(const std::string& name, std::string text, const std::string& folder,
                          const QueueLookup& in_queue = {});

}  // namespace gpuherd
