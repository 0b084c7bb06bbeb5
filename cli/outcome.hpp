// How commands report what became of jobs.
#pragma once

#include "gpuherd/cli/interrupts.hpp"
#include "gpuherd/client/output/notices.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

// A name stands for all its jobs, and an old failure among them is easily forgotten.
void tell_earlier_failures(Queue& queue, const std::vector<std::string>& names);

struct WaitResult {
  std::optional<Tally> tally;  // nothing if a second Ctrl-C cut the cancellation short
  int signal = 0;
};
// Shows progress. The first interrupt cancels the jobs.
WaitResult wait_or_cancel(Queue& queue, const JobRanges& jobs, Interrupts& interrupts,
                          WaitOptions options);

// The summary or the JSON for finished jobs. Returns the exit status.
int report_outcome(Queue& queue, const JobRanges& jobs, const Tally& tally, bool json);

// Their ids, or their JSON.
void print_queued(Queue& queue, const JobRanges& jobs, bool json);
// For the commands that change jobs: "cancelled 3 jobs", or their JSON.
void report_change(Queue& queue, const JobRanges& jobs, const char* verb, bool json);

}  // namespace gpuherd
