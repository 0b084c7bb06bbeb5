#pragma once

#include <vector>

#include "gpuherd/agent/process/keeper/checkpointer.hpp"
#include "gpuherd/agent/process/keeper/leftovers.hpp"
#include "gpuherd/agent/process/keeper/supervisor.hpp"

namespace gpuherd {

// Runs a command until the last of its processes has gone, and takes its result.
class CommandRunner {
 public:
  CommandRunner(Supervisor& supervisor, Checkpointer& checkpointer)
      : supervisor_(supervisor),
        checkpointer_(checkpointer),
        leftovers_(supervisor, checkpointer) {}

  // `attached` are the streams that came with the order. Throws StartFailure.
  void run(const RunCommand& command, std::vector<Fd> attached, CommandEnded& outcome);

 private:
  using Clock = Supervisor::Clock;

  // Returns when the command is done, or must be ended for the cause that `outcome` then has.
  void await_end(const RunCommand& command, CommandEnded& outcome);
  void end_leftovers(const RunCommand& command, CommandEnded& outcome);

  Supervisor& supervisor_;
  Checkpointer& checkpointer_;
  Leftovers leftovers_;
};

}  // namespace gpuherd
