// What a job asks the scheduler for.
#pragma once

#include "gpuherd/model/jobs/job_record.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

Constraints constraints_of(const JobSpec& job, const VisibleDevices& visible);

// For a command or a call. `usual_grace` counts where it has none of its own.
ResourceRequest request_of_command(const JobSpec& job, const SubmissionRecord& origin,
                                   std::chrono::milliseconds usual_grace);

// The same for jobs of one name, and never 0.
std::uint64_t family_of(const JobSpec& job);

}  // namespace gpuherd
