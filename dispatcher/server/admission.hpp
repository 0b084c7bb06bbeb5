#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/queue/eligibility.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"
#include "gpuherd/dispatcher/setup/setup.hpp"

namespace gpuherd {

// Turns stored jobs into the events by which they enter the queue: when they are submitted, when
// they are changed or retried, and when a dispatcher starts.
class Admission {
 public:
  Admission(const Setup& setup, Store& store, JobLoop& jobs)
      : setup_(setup), store_(store), jobs_(jobs), lookup_(store, jobs) {}

  // All or none, after `check_shape`. Throws for a job that no device could ever run.
  Sliced<JobRange> submit(SubmissionRecord origin, std::shared_ptr<Submit> request);
  // Queues again those that did not succeed, and the jobs that were skipped because of them.
  Sliced<JobRanges> retry(Retry request);
  // Returns those that had not started. If the change suits any of them ill, none gets it.
  Sliced<JobRanges> update(Update request);
  // For a command. Throws if it could never run.
  [[nodiscard]] CommandRequest request_of(const JobSpec& job, const SubmissionRecord& origin) const;
  void recover();
  // Lets a foreground job start, once its client has attached.
  Sliced<> release(JobId job);
  JobLookup& lookup() { return lookup_; }

 private:
  struct Held {
    JobId job;
    std::vector<Awaited> after;
  };

  // Consecutive jobs that the queue cannot tell apart.
  struct Run {
    JobTerms terms;
    std::vector<Awaited> after;
    bool held = false;
    std::uint64_t jobs = 0;
  };
  struct Batch {
    KernelSources kernels;
    std::set<std::uint64_t> names_with_peaks_looked_up;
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

  // A JobEdit on its way to some jobs.
  struct Editing {
    JobEdit edit;
    JobRanges named;
    JobRanges jobs;  // those of them that are in a state for it
    bool are_finished = false;
    Batch batch;
  };

  static JobTerms terms_of(const JobSpec& job, const SubmissionRecord& origin, Needs needs);
  static std::vector<Awaited> awaited_by(const JobSpec& stored);
  // What a job waits for in its own submission and in the queue, as it is stored.
  static void turn_into_ids(std::vector<Dependency>& list, JobId first_sibling, const Batch& batch);
  Sliced<> resolve_names(Batch& batch, const SubmissionRecord& origin, Submission& submission);
  Sliced<> look_up(std::vector<Dependency>& list, Batch& batch);
  Sliced<> replace_earlier(JobRange jobs);
  void announce(const Store::Sweep& sweep, bool has_new_max_failures = false);

  Sliced<> prepare(Editing& editing, bool to_front);
  Sliced<> refuse_cycles(const Editing& editing);
  [[nodiscard]] bool applies_to(const Editing& editing, JobId job) const;
  Sliced<JobRanges> carry_out(Editing& editing);
  Sliced<> change_sweeps(const Editing& editing);
  Needs needs_of(const JobSpec& job, const SubmissionRecord& origin, Batch& batch);
  void look_up_peak(std::string_view name, std::uint64_t learns_as);
  Sliced<JobRanges> with_skipped_followers(JobRanges jobs);
  Sliced<> admit_stored(JobRanges jobs);
  void admit_stored(StoredJob stored, WorkId work, Batch& batch);
  Sliced<> release(Batch& batch);
  Released judge(Held held, Verdicts& verdicts);

  const Setup& setup_;
  Store& store_;
  JobLoop& jobs_;
  JobLookup lookup_;
};

}  // namespace gpuherd
