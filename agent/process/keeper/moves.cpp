// Keeper: its command leaves the GPU and comes back, through gpuherd-checkpoint.

#include <sys/wait.h>

#include <fmt/format.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/agent/process/keeper/keeper.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {

Keeper::CheckpointResult Keeper::run_checkpoint(const RunCommand& command, const char* verb) try {
  const Pipe complaints;
  const std::string program = helper_program("gpuherd-checkpoint");
  // With the command's variables it sees the same GPU, through the same driver.
  const std::optional<int> status =
      run_helper({program,
                  {program, verb},
                  command.call ? launch_.environment : command.environment,
                  {kNullDevice, complaints.inlet.get(), kNullDevice}},
                 command.checkpoint_timeout);
  if (!status) return {"the driver took more than " + format_duration(command.checkpoint_timeout)};
  if (status == 0) return {};
  std::string text(kLongestProblem / 2, '\0');
  text.resize(std::max<ssize_t>(read(complaints.outlet.get(), text.data(), text.size()), 0));
  return {text.empty() ? "gpuherd-checkpoint " + describe_exit(*status) : text,
          status == W_EXITCODE(kExitUntouched, 0)};
} catch (const Error& error) {
  return {shortened(error.what(), kLongestProblem / 2), true};
}

Keeper::Clock::time_point Keeper::follow_move_order(const RunCommand& command,
                                                    Clock::time_point& deadline,
                                                    CommandEnded& outcome) {
  const MoveOrder order = move_order_;
  if (order != MoveOrder::of(attempt_, order.move) || order.move == noted_.move || is_cancelled_)
    return noted_.suspended_since ? Clock::time_point::max() : deadline;

  const bool is_to_leave = order.move % 2 == 1;
  noted_.move_problem.clear();
  if (is_to_leave && !noted_.suspended_since) {
    noted_.suspended_since = time_since_boot();
    const CheckpointResult result = run_checkpoint(command, "suspend");
    noted_.move_problem = result.problem;
    if (result.is_untouched) noted_.suspended_since.reset();
  }
  if (is_cancelled_) return Clock::now();
  // That also undoes what a failed attempt has done.
  if (noted_.suspended_since && (!is_to_leave || !noted_.move_problem.empty())) {
    const std::string problem = run_checkpoint(command, "restore").problem;
    if (is_cancelled_) return Clock::now();
    if (!problem.empty()) {
      outcome.cause = CommandEnded::Cause::broken;
      outcome.problem = "could not be brought back to its GPU: " + problem;
      return Clock::now();
    }
    const auto away = time_since_boot() - *std::exchange(noted_.suspended_since, {});
    noted_.time_suspended += away;
    if (command.timeout) deadline += away;
  }
  noted_.move = order.move;
  record_.write(noted_);
  // Its end may have been seen meanwhile.
  return Clock::now();
}

}  // namespace gpuherd
