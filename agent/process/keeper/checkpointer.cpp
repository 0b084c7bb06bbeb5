#include "gpuherd/agent/process/keeper/checkpointer.hpp"

#include <sys/wait.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

Checkpointer::CheckpointResult Checkpointer::run_checkpoint(const char* verb,
                                                            const Environment& environment,
                                                            std::chrono::milliseconds limit) try {
  const Pipe complaints;
  const std::string program = helper_program("gpuherd-checkpoint");
  // With the command's variables, the helper sees the same GPU through the same driver.
  const std::optional<int> status = supervisor_.run_helper(
      {program, {program, verb}, environment, {kNullDevice, complaints.inlet.get(), kNullDevice}},
      limit);
  if (!status) return {"the driver took more than " + format_duration(limit)};
  if (status == 0) return {};
  std::string text(kLongestProblem / 2, '\0');
  text.resize(std::max<ssize_t>(read(complaints.outlet.get(), text.data(), text.size()), 0));
  return {text.empty() ? "gpuherd-checkpoint " + describe_exit(*status) : text,
          status == W_EXITCODE(kExitUntouched, 0)};
} catch (const Error& error) {
  return {shortened(error.what(), kLongestProblem / 2), true};
}

Checkpointer::Clock::time_point Checkpointer::follow_order(const RunCommand& command,
                                                           const Environment& environment,
                                                           Clock::time_point& deadline,
                                                           CommandEnded& outcome) {
  const MoveOrder order = supervisor_.move_order();
  const bool is_new =
      order == MoveOrder::of(command.attempt, order.move) && order.move != record_.move;
  if (!is_new || supervisor_.is_cancelled())
    return is_suspended() ? Clock::time_point::max() : deadline;

  const bool is_to_suspend = order.is_to_suspend();
  record_.move_problem.clear();
  if (is_to_suspend && command.container && command.container->image.engine == "docker") {
    record_.move_problem = "its processes belong to Docker's daemon";
  } else if (is_to_suspend && supervisor_.mps().is_member()) {
    record_.move_problem = "it is a client of MPS";
  } else if (is_to_suspend && !is_suspended()) {
    record_.suspended_since = time_since_boot();
    const CheckpointResult result =
        run_checkpoint("suspend", environment, command.checkpoint_timeout);
    record_.move_problem = result.problem;
    if (result.is_untouched) record_.suspended_since.reset();
  }
  if (supervisor_.is_cancelled()) return Clock::now();
  // A restore also undoes a suspension that has failed halfway.
  if (is_suspended() && (!is_to_suspend || !record_.move_problem.empty())) {
    const std::string problem =
        run_checkpoint("restore", environment, command.checkpoint_timeout).problem;
    if (supervisor_.is_cancelled()) return Clock::now();
    if (!problem.empty()) {
      outcome.cause = CommandEnded::Cause::broken;
      outcome.problem = "could not be brought back to its GPU: " + problem;
      return Clock::now();
    }
    const auto away = time_since_boot() - *record_.suspended_since;
    record_.suspended_since.reset();
    record_.time_suspended += away;
    if (command.timeout) deadline += away;
  }
  record_.move = order.move;
  file_.write(record_);
  // The caller must not wait, since the command may have ended while the helper ran.
  return Clock::now();
}

}  // namespace gpuherd
