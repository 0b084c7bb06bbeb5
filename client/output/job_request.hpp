#pragma once

// What a job asks for, in `check` and `show`.

#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/model/jobs/job.hpp"

namespace gpuherd {

// Those that are not the default, such as "2 GPUs" and "priority 5".
std::vector<std::string> terms_of(const JobSpec& job, const SweepTerms& sweep);

void write_request_members(JsonWriter& json, const JobSpec& job, const SweepTerms& sweep);

}  // namespace gpuherd
