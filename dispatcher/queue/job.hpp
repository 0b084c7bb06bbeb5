// An unfinished job, as the queue has it.
#pragma once

#include "gpuherd/dispatcher/queue/dependencies.hpp"
#include "gpuherd/dispatcher/queue/events.hpp"

namespace gpuherd {

// A finer view of the states `queued` and `running`, in the order in which a job passes them.
namespace phase {

struct Admitting {};
struct Blocked {
  std::vector<std::shared_ptr<const Dependencies::Gate>> gates;  // the last is not open yet
};
// Its last attempt has failed, and that may turn out to be its device's fault.
struct InDoubt {};
struct Held {};
struct AwaitingPath {};
struct Throttled {};
// The scheduler has its request.
struct Pending {};

struct Running {};
struct Suspending {};
struct Suspended {
  std::unique_ptr<ResourceRequest> way_back;
  bool is_pending = false;
};
// It has been told to stop.
struct Ending {};

}  // namespace phase

using Phase = std::variant<phase::Admitting, phase::Blocked, phase::InDoubt, phase::Held,
                           phase::AwaitingPath, phase::Throttled, phase::Pending, phase::Running,
                           phase::Suspending, phase::Suspended, phase::Ending>;

struct QueuedJob {
  WorkId work;
  JobId id;
  JobTerms terms;
  JobStatus status;
  Phase phase;
  std::unique_ptr<AttemptRecord> attempt;  // while it runs
  NodeId node;                             // of that attempt
  AllocationId reused;                     // the warm allocation that the attempt took over, or 0
  Time admitted_at{};
  Time fresh_since{};             // when it was retried, or the last job that it may need had ended
  bool awaits_client = false;     // it runs in the foreground, and its client has not come yet
  bool is_witness = false;        // its next attempt is an extra one, to judge a device by
  bool has_started_over = false;  // because it gave way
  Isolation isolation = Isolation::none;
  std::uint8_t excused_failures = 0;  // that a neighbour may have caused

  template <class... Phases>
  [[nodiscard]] bool is() const {
    return (std::holds_alternative<Phases>(phase) || ...);
  }
  [[nodiscard]] bool has_started() const { return status.state == JobState::running; }
  void isolate(Isolation how) {
    isolation = how;
    if (how != Isolation::none) terms.request.uses_mps = false;
    if (how != Isolation::own_card) return;
    terms.request.learns_memory = false;
    terms.request.memory.reset();
  }
  // A foreground job's input may be used up, and its output has been passed on.
  [[nodiscard]] JobState outcome_to_start_over() const {
    return status.foreground ? JobState::failed : JobState::running;
  }
  [[nodiscard]] Rank rank() const { return {terms.priority, work.value}; }
  // A job from inside another goes first, since that may hold the device that an earlier one needs.
  [[nodiscard]] Rank rank_for_paths() const {
    return {static_cast<std::int32_t>(terms.depth), work.value};
  }
};

}  // namespace gpuherd
