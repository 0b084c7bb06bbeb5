#pragma once

#include <optional>

#include "gpuherd/agent/process/keeper/call_process.hpp"
#include "gpuherd/agent/process/keeper/checkpointer.hpp"
#include "gpuherd/agent/process/keeper/leftovers.hpp"
#include "gpuherd/agent/process/keeper/supervisor.hpp"

namespace gpuherd {

// Runs calls in a Python process, which it keeps warm from one to the next.
class CallRunner {
 public:
  CallRunner(Supervisor& supervisor, Checkpointer& checkpointer)
      : supervisor_(supervisor),
        checkpointer_(checkpointer),
        leftovers_(supervisor, checkpointer) {}

  // When the process was started, counted from the machine's boot. Nothing if there is none.
  [[nodiscard]] std::optional<std::chrono::milliseconds> warm_since() const;

  [[nodiscard]] pid_t pid() const { return process_ ? process_->child().pid : 0; }

  // Starts a process if there is none that may take the call. Throws StartFailure.
  void run(const RunCommand& command, CommandEnded& outcome);
  // Lets the process exit by itself, and ends it once its grace has passed.
  void end_process();

 private:
  using Clock = Supervisor::Clock;

  void start_process(const RunCommand& command, CommandEnded& outcome);
  void ask(const RunCommand& command);
  // Nothing if the process has ended, or must be ended for the cause that `outcome` then has.
  std::optional<CallAnswer> await_answer(const RunCommand& command, CommandEnded& outcome);
  // For a call that has returned. Whether processes that it has started are still at work.
  bool awaits_processes_of_call(const RunCommand& command);
  void end_without_answer(const RunCommand& command, CommandEnded& outcome);

  Supervisor& supervisor_;
  Checkpointer& checkpointer_;
  Leftovers leftovers_;
  RunCommand launch_;  // the order that says how to start a process
  std::optional<CallProcess> process_;
  bool is_starting_ = false;  // the process has not got through its `init`
};

}  // namespace gpuherd
