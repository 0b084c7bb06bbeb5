// What the queue wants done.
#pragma once

#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "gpuherd/scheduler/decisions.hpp"

namespace gpuherd {

struct StopAttempt {};

struct JobEffect {
  NodeId node;
  RunnerId runner = 0;
  JobId job;
  AttemptId attempt;
  std::variant<Start, Recover, StopAttempt, Move, Revoke> order;
};

struct Effects {
  std::vector<JobEffect> at_once;
  // These wait until the changes are stored, and count only if their attempt is still current then.
  std::vector<JobEffect> once_stored;

  [[nodiscard]] bool empty() const { return at_once.empty() && once_stored.empty(); }
};

}  // namespace gpuherd
