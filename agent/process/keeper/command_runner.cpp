#include "gpuherd/agent/process/keeper/command_runner.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

using Cause = CommandEnded::Cause;

void CommandRunner::run(const RunCommand& command, std::vector<Fd> attached,
                        CommandEnded& outcome) {
  std::array streams{kNullDevice, kNullDevice, kNullDevice};
  std::ranges::transform(attached, streams.begin(), &Fd::get);
  if (!command.log.empty()) {
    streams[1] = streams[2] = attached.emplace_back(supervisor_.open_output()).get();
    supervisor_.open_log(command, JobLog::Opening::at_once);
  }

  const Spawned child = start_command(command, streams);
  attached.clear();
  note_denials(child, outcome);
  Children& children = supervisor_.children();
  children.expect_command(child.pid);

  await_end(command, outcome);
  // This comes first, because the leftovers that gpuherd ends have not failed.
  if (children.command_status() == 0 && !command.has_terminal)
    children.note_orphans_failure(outcome);
  if (children.reap()) end_leftovers(command, outcome);
  // The engine's client may have been killed, and its container not.
  if (const auto container = command.handle_for(getpid());
      container && outcome.cause == Cause::own_accord && children.command_status() != 0)
    container->remove();
  if (outcome.wait_status == 0) outcome.wait_status = children.command_status().value_or(0);
  if (supervisor_.is_terminated() &&
      (outcome.wait_status != 0 || outcome.cause == Cause::cancelled))
    outcome.cause = Cause::interrupted;
}

void CommandRunner::await_end(const RunCommand& command, CommandEnded& outcome) {
  Children& children = supervisor_.children();
  Clock::time_point deadline =
      command.timeout ? Clock::now() + *command.timeout : Clock::time_point::max();
  leftovers_.stop_watching();
  while (outcome.cause == Cause::own_accord) {
    const Clock::time_point next =
        checkpointer_.follow_order(command, command.environment, deadline, outcome);
    if (outcome.cause != Cause::own_accord) return;
    const bool is_following = Clock::now() < children.time_to_follow();
    const Clock::time_point look =
        is_following ? children.time_to_follow() : leftovers_.next_look();
    // The wait for a helper may have consumed the last SIGCHLD, so look before waiting.
    if (children.reap()) supervisor_.wait_for_event(std::min(next, look));
    if (!children.reap()) return;
    if (children.command_status() && !leftovers_.are_awaited(command, command.environment)) return;
    if (supervisor_.is_cancelled()) {
      outcome.cause = Cause::cancelled;
    } else if (command.timeout && !checkpointer_.is_suspended() && Clock::now() >= deadline) {
      outcome.cause = Cause::timed_out;
      outcome.problem = "timed out after " + format_duration(*command.timeout);
    }
  }
}

void CommandRunner::end_leftovers(const RunCommand& command, CommandEnded& outcome) {
  const std::string left = leftovers_.describe();
  if (outcome.cause == Cause::own_accord && !left.empty())
    outcome.warnings.push_back(fmt::format(
        "left {} running, which gpuherd ended{}", left,
        leftovers_.is_watching() ? " after it had idled for " + format_duration(kMaxLeftoverIdle)
                                 : ""));
  supervisor_.end_tree(command);
}

}  // namespace gpuherd
