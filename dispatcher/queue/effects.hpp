// What the queue wants done.
#pragma once

#include <variant>

#include "gpuherd/dispatcher/queue/events.hpp"

namespace gpuherd {

struct Start {
  std::vector<DeviceIndex> devices;  // or its node; none for a job whose tiles are placed later
  WorkId warm_process;               // the one that is to take the call, or 0
  std::vector<std::uint32_t> cpus;   // if it has booked some
  std::optional<std::uint64_t> memory;
  GrantId grant;
  Time fresh_since;  // a process from before then may have read what has changed since
};

// Go on from what is stored: after a restart, or once a seal is.
struct Resume {
  std::vector<DeviceIndex> devices;
  bool sealed = false;
  bool rebooted = false;
  std::optional<std::uint64_t> memory;
};

// Off its GPU if `number` is odd, which is answered with `Moved`; else back, onto these cores.
struct Move {
  std::uint32_t number = 0;
  std::vector<std::uint32_t> cpus;
  bool is_repeated = false;  // after a restart, so it may have been carried out
};

// With the attempt number 0, it is for a warm process.
struct Abort {};

// No worker touches the job's arrays any more.
struct Close {
  JobState outcome = JobState::succeeded;
  std::string reason;
  std::vector<Share> shares;
  std::vector<std::string> warnings;
};

// For an executor, which in the end answers with `AttemptEnded`.
struct JobEffect {
  ExecutorId executor = 0;
  JobId job;
  AttemptId attempt;
  std::variant<Start, Resume, Abort, Close, Move> action;
};

using WorkerEffect =
    std::variant<SendTile, DropTiles, StartWorker, KillWorker, LeaseForm, RecallLease>;

struct Effects {
  std::vector<std::variant<JobEffect, WorkerEffect>> at_once;
  // Not before the changes are stored, and only if their attempt is still the current one then.
  std::vector<JobEffect> once_stored;

  [[nodiscard]] bool empty() const { return at_once.empty() && once_stored.empty(); }
};

}  // namespace gpuherd
