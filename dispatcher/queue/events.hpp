// What the server tells the queue. An event that comes late or twice changes nothing.
#pragma once

#include "gpuherd/dispatcher/queue/path_turns.hpp"
#include "gpuherd/model/jobs/job_status.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

struct JobTerms {
  ResourceRequest request;
  RunnerId runner = 0;
  std::int32_t priority = 0;
  std::uint32_t retries = 0;
  std::uint32_t depth = 0;  // 1 if it was submitted from inside a job, 2 if that one was too…
  bool has_on_end = false;
  bool judges_devices = true;  // false if another queue does so by the same attempts
  PathUses paths;
};

// A job enters the queue: new, retried, or as an earlier dispatcher left it. Its status says which.
struct Admitted {
  WorkId work;  // a new one; of equal priorities, the lower goes first
  JobId job;
  JobTerms terms;
  JobStatus status;
  std::unique_ptr<AttemptRecord> attempt;  // its latest, if it has had one
  std::string unplaceable;                 // why it cannot run here, if so
};

// This comes apart from its admission, so that jobs may wait for later ones.
struct Released {
  JobId job;
  std::vector<Awaited> after;  // those of them that have ended count as having succeeded
  JobId failed;                // one that has not, or 0
  std::string doom;            // any other reason why it must be skipped
};

// A job that has not been released need not run, since it has ended so elsewhere.
struct OutcomeInherited {
  JobId job;
  std::unique_ptr<AttemptRecord> attempt;  // its number is 0 if the job never started
};

// A job that has not started has new terms. It then needs another `Released`, unless it awaits its
// client.
struct Updated {
  JobId job;
  JobTerms terms;
  bool renews_retries = false;
};

struct HeldByUser {
  JobId job;
  bool held = true;
};

struct SuspendedByUser {
  JobId job;
};

struct FinishedByUser {
  JobId job;
};

struct Cancelled {
  JobId job;
  std::string reason;
};

// This comes once the sweep's jobs have been admitted. A limit of 0 is none.
struct SweepChanged {
  JobRange jobs;
  std::uint32_t max_running = 0;
  std::uint32_t max_failures = 0;
  bool has_on_end = false;
  std::uint64_t failures = 0;  // so far

  // Only then are the failures so far held against the limit. After a `retry` the jobs are to run.
  bool has_new_max_failures = false;
};

// Before a job waits for a name: the jobs that have it, from the last such event up to
// `unknown_from`.
struct NameResolved {
  std::string name;
  JobRanges jobs;
  JobId unknown_from;
};

// A client inside the job `caller` waits for `jobs` from now on. With none, it no longer does.
struct WaitChanged {
  std::uint64_t client = 0;
  JobId caller;
  JobRanges jobs;
};

// The dispatcher's own node has gained devices, on which adopted jobs may be running.
struct DevicesAdded {};

using Event = std::variant<Admitted, Released, OutcomeInherited, Updated, HeldByUser,
                           SuspendedByUser, FinishedByUser, Cancelled, SweepChanged, NameResolved,
                           WaitChanged, AttemptEnded, AttemptProgressed, SealChanged, UsageSeen,
                           CardOverdrawn, Moved, DeviceFaulted, DevicesAdded>;

}  // namespace gpuherd
