#pragma once

#include "gpuherd/agent/devices/usage.hpp"
#include "gpuherd/agent/python/failing_inits.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"

namespace gpuherd {

// The Python processes that wait for another call, each under its warm allocation.
class WarmProcesses {
 public:
  // How a call is to begin.
  struct Beginning {
    std::optional<AttemptEnded> refusal;
    bool needs_new_process = false;  // since the warm one may have read what has changed
    Time process_since{};
  };

  // It takes the process that the order names. `is_alive` says whether that is still there.
  Beginning begin_call(AttemptId attempt, JobId job, const Start& order, bool is_alive, Time now);
  // `outcome` is null for a call that never began, or whose end is not known.
  void end_call(JobId job, const CommandEnded* outcome, Time now);

  void keep(AllocationId id, RunningCommand last_call) { processes_[id] = std::move(last_call); }
  void remove(AllocationId id) { processes_.erase(id); }
  [[nodiscard]] const std::map<AllocationId, RunningCommand>& all() const { return processes_; }

 private:
  std::map<AllocationId, RunningCommand> processes_;
  FailingInits failing_inits_;
};

}  // namespace gpuherd
