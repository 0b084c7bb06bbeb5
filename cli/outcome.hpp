// How commands report what became of jobs.
#pragma once

#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// The dispatcher's remarks on its devices, such as that it runs on the CPU.
void tell_notices(Queue& queue);

// The summary or the JSON for finished jobs. Returns the exit status.
int report_outcome(Queue& queue, const JobRanges& jobs, const Tally& tally, bool json);

// For the commands that change jobs: "cancelled 3 jobs", or their JSON.
void report_change(Queue& queue, const JobRanges& jobs, const char* verb, bool json);

}  // namespace gpuherd
