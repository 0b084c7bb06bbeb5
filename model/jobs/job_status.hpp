// What the queue knows of a job, and the store keeps.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// Jobs that must all succeed, or only end.
struct Awaited {
  JobRange jobs;
  std::string name;  // if given, only those that have this name or are in a group of this name
  bool in_any_way = false;

  auto operator<=>(const Awaited&) const = default;
};

// Times are microseconds since 1970; 0 for not yet.
struct JobStatus {
  JobState state = JobState::queued;
  bool cancelled = false;   // it is to end, if it has not yet
  bool foreground = false;  // uses the streams of the client that waits for it
  std::uint32_t attempts = 0;
  std::uint32_t last_attempt = 1;  // a failure of this one is final
  std::int64_t finished_at = 0;
  std::uint64_t log_bytes = 0;
  std::string reason;
  JobId skipped_for;  // the job that did not succeed, or 0
  bool held = false;  // from starting, or from coming back to its GPU
};

// Why an attempt is being ended, although its job has not been cancelled.
enum class Eviction : std::uint8_t { none, preempted, outgrown, finished };

struct AttemptRecord : AttemptResult {
  std::uint32_t number = 0;
  JobState state = JobState::running;  // `queued` if it never began after all
  std::string reason;
  std::int64_t started_at = 0;
  std::string boot;     // of the machine at that time
  bool sealed = false;  // its outputs are complete, and only need their final names
  std::vector<std::string> devices;
  std::vector<Share> shares;
  std::uint64_t rows = 0;
  std::optional<std::uint64_t> peak_memory;
  std::vector<std::uint32_t> cpus;
  std::optional<std::uint64_t> claim;  // that it has booked, or that the next attempt is to have
  std::uint32_t moves = 0;  // the orders to leave its GPU and to come back, which take turns
  Eviction eviction = Eviction::none;
  std::string host;  // empty for the dispatcher's own
  std::shared_ptr<const Code> code;
  std::optional<Footprint> footprint;
  Isolation isolation = Isolation::none;  // for the attempts to come

  [[nodiscard]] bool is_to_be_away() const { return moves % 2 == 1; }
};

struct JobChange {
  JobId job;
  JobState from = JobState::queued;
  JobStatus status;
  std::unique_ptr<AttemptRecord> attempt;  // if that has changed too
  std::int64_t log_growth = 0;
  // Which `on_end` commands are due.
  bool calls_own_hook = false;
  JobId ended_sweep;  // its first job, or 0
};

}  // namespace gpuherd
