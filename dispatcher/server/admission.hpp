#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/agent/kernel/tiles/kernel_requests.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"
#include "gpuherd/dispatcher/server/terms_builder.hpp"

namespace gpuherd {

// Turns stored jobs into the events by which they enter the queue: when they are submitted, when
// they are changed or retried, and when a dispatcher starts.
class Admission {
 public:
  struct Unreleased {
    JobId job;
    std::vector<Awaited> after;
  };
  // What one request has found out, and has yet to release.
  struct Batch {
    TermsBuilder::Cache cache;
    std::map<std::string, std::vector<Awaited>> names;
    // By priority, since the first may start before the last is released.
    std::map<std::int32_t, std::deque<Unreleased>, std::greater<>> unreleased;
  };

  Admission(Store& store, JobLoop& jobs, TermsBuilder& terms)
      : store_(store), jobs_(jobs), terms_(terms), lookup_(store, jobs) {}

  using BeforeRelease = std::function<void(JobRange)>;

  // All or none, after `check_shape`. Throws for a job that no device could ever run.
  // `before_release` sees the jobs when they are in the queue, and none can have started.
  Sliced<JobRange> submit(SubmissionRecord origin, std::shared_ptr<Submit> request,
                          BeforeRelease before_release = {});
  // Admits all that an earlier dispatcher has left unfinished.
  void recover();
  // Those that are `running` go first, in their order, since others may have come from inside them.
  Sliced<> admit_stored(JobRanges jobs, JobRanges running = {});
  // Gives the jobs that no device could run another chance, after a node has gained some.
  Sliced<> place_again();
  // Lets a foreground job start, once its client has attached.
  Sliced<> release(JobId job);
  Sliced<> release(Batch& batch);
  void announce(const SweepRow& sweep, bool has_new_max_failures = false);

  // Notes in the batch which jobs the names in the list stand for.
  Sliced<> look_up(std::vector<Dependency>& list, Batch& batch);
  // Leaves the list as it is stored, after `look_up`.
  static void turn_into_ids(std::vector<Dependency>& list, JobId first_sibling, const Batch& batch);
  static std::vector<Awaited> awaited_by(const JobSpec& stored);
  JobLookup& lookup() { return lookup_; }

 private:
  // Consecutive jobs that the queue cannot tell apart.
  struct Run {
    JobTerms terms;
    std::vector<Awaited> after;
    bool held = false;
    std::uint64_t jobs = 0;
  };
  // What was found out about awaited jobs since the last pause.
  struct Verdicts {
    std::uint64_t slice = 0;
    std::set<Awaited> unharmed;
    std::map<Awaited, Released> doomed;
  };

  Sliced<> resolve_names(Batch& batch, const SubmissionRecord& origin, Submission& submission);
  Sliced<> replace_earlier(JobRange jobs);
  void admit_stored(StoredJob stored, WorkId work, Batch& batch);
  Released judge(Unreleased job, Verdicts& verdicts);

  Store& store_;
  JobLoop& jobs_;
  TermsBuilder& terms_;
  JobLookup lookup_;
};

}  // namespace gpuherd
