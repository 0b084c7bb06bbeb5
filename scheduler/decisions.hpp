#pragma once

#include <functional>
#include <set>
#include <variant>

#include "gpuherd/model/scheduling/allocation.hpp"

namespace gpuherd {

// The request with this id has its slot. That of a nested task is empty.
struct Allocate {
  AllocationId id;
  Slot slot;
  AllocationId reused;       // the warm allocation whose place it takes, or 0
  GrantId grant;             // 0 without an arbiter
  std::vector<Slot> others;  // of a request for several nodes
};

// The allocation is needed by another. It stays booked until its owner releases it.
struct Revoke {
  AllocationId id;
};

using Decision = std::variant<Allocate, Revoke>;

struct SchedulerPolicy {
  Seconds keep_warm{60};
  // Off only to measure what it gains. Jobs then take their devices without regard for later ones,
  // and there is no backfill.
  bool plans_ahead = true;
  // If given, it says whether a busy holder gives way to a request, in place of their Preemption.
  std::function<bool(Rank holder, Rank request)> precedence;
};

// What all stages of one decision share.
struct DecisionContext {
  Time now{};
  const SchedulerPolicy& policy;
  const std::set<AllocationId>& waiters;  // the running jobs that wait for other jobs
  bool may_start = true;
  bool is_paused = false;
  std::vector<Decision>& decisions;
};

}  // namespace gpuherd
