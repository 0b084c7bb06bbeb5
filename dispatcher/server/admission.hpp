#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/placement/eligibility.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"

namespace gpuherd {

// A library's user builds these by hand, so nothing that a job file's reader checks is assumed.
// Throws. It needs nothing else, and so can run on any thread.
void check_shape(const Submit& request);

// Turns stored jobs into the events by which they enter the queue: when they are submitted, when
// they are retried, and when a dispatcher starts.
class Admission {
 public:
  Admission(const std::vector<Device>& devices, Store& store, JobLoop& jobs)
      : devices_(devices), store_(store), jobs_(jobs), lookup_(store, jobs) {}

  // All or none, after `check_shape`. Throws for a job that no device could ever run.
  Sliced<JobRange> submit(SubmissionRecord origin, std::shared_ptr<Submit> request);
  // Queues again those that did not succeed, and the jobs that were skipped because of them.
  Sliced<JobRanges> retry(JobRanges jobs);
  void recover();
  // Lets a foreground job start, once its client has attached.
  Sliced<> release(JobId job);

 private:
  struct Held {
    JobId job;
    std::vector<Awaited> after;
  };

  // Consecutive jobs that the queue cannot tell apart.
  struct Run {
    JobTerms terms;
    std::vector<Awaited> after;
    std::uint64_t jobs = 0;
  };
  struct Batch {
    KernelSources kernels;
    std::map<std::string, std::vector<Awaited>> names;
    // By priority, since the first may start before the last is released.
    std::map<std::int32_t, std::deque<Held>, std::greater<>> held;
  };

  // What was found out about awaited jobs since the last pause.
  struct Verdicts {
    std::uint64_t slice = 0;
    std::set<Awaited> unharmed;
    std::map<Awaited, Released> doomed;
  };

  Sliced<> resolve_names(Batch& batch, const SubmissionRecord& origin, Submission& submission);
  Needs needs_of(const JobSpec& job, const SubmissionRecord& origin, Batch& batch);
  Sliced<JobRanges> with_skipped_followers(JobRanges jobs);
  Sliced<> admit_stored(JobRanges jobs);
  void admit_stored(StoredJob stored, WorkId work, Batch& batch);
  Sliced<> release(Batch& batch);
  Released judge(Held held, Verdicts& verdicts);

  const std::vector<Device>& devices_;
  Store& store_;
  JobLoop& jobs_;
  JobLookup lookup_;
};

}  // namespace gpuherd
