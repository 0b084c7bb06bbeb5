#include "gpuherd/agent/process/keeper/call_runner.hpp"

#include <sys/wait.h>

#include <fmt/core.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

using Cause = CommandEnded::Cause;

namespace {

constexpr std::chrono::milliseconds kLookPeriod{100};

std::chrono::steady_clock::time_point from_now(std::optional<std::chrono::milliseconds> limit) {
  return limit ? std::chrono::steady_clock::now() + *limit
               : std::chrono::steady_clock::time_point::max();
}

void note_timeout(std::chrono::milliseconds limit, bool is_starting, CommandEnded& outcome) {
  outcome.cause = Cause::timed_out;
  outcome.problem = fmt::format("timed out after {}{}", format_duration(limit),
                                is_starting ? ", while its process was starting" : "");
}

}  // namespace

std::optional<std::chrono::milliseconds> CallRunner::warm_since() const {
  return process_ ? std::optional(process_->started()) : std::nullopt;
}

void CallRunner::run(const RunCommand& command, CommandEnded& outcome) {
  Children& children = supervisor_.children();
  if (!command.call->reuses_process) launch_ = command;
  if (process_ &&
      (command.call->needs_new_process || !children.reap() || children.command_status()))
    end_process();
  // To make a file takes about as long as a short call, so a silent call gets none.
  supervisor_.open_log(command, command.call->log_may_be_absent ? JobLog::Opening::at_first_output
                                                                : JobLog::Opening::at_once);

  std::optional<CallAnswer> answer = await_answer(command, outcome);
  while (answer && answer->kind == CallAnswer::Kind::stale) {
    end_process();
    answer = await_answer(command, outcome);
  }

  if (!answer) {
    end_without_answer(command, outcome);
  } else if (answer->kind == CallAnswer::Kind::returned) {
    outcome.result = std::move(answer->text);
    children.note_orphans_failure(outcome);
  } else {
    outcome.wait_status = W_EXITCODE(1, 0);
    outcome.problem = shortened(answer->text, kLongestProblem);
    if (answer->kind == CallAnswer::Kind::broken) end_process();
    if (process_ && leftovers_.may_have_new()) leftovers_.ignore_present(process_->child().pid);
  }
  if (is_starting_ && outcome.cause == Cause::own_accord) outcome.cause = Cause::init_failed;

  // The next call could not take over the allocation of a process that has been suspended.
  if (process_ && checkpointer_.has_moved()) {
    if (checkpointer_.is_suspended()) {
      supervisor_.end_tree(command);
      process_.reset();
    }
    end_process();
  }
  outcome.stays_warm = process_.has_value();
}

void CallRunner::end_without_answer(const RunCommand& command, CommandEnded& outcome) {
  if (process_) supervisor_.end_tree(command);
  process_.reset();
  outcome.wait_status = supervisor_.children().command_status().value_or(0);
  if (supervisor_.is_terminated()) outcome.cause = Cause::interrupted;
  if (outcome.cause != Cause::own_accord) return;
  outcome.problem =
      fmt::format("its process {} before the call returned", describe_exit(outcome.wait_status));
  if (outcome.wait_status == 0) outcome.wait_status = W_EXITCODE(1, 0);
}

void CallRunner::start_process(const RunCommand& command, CommandEnded& outcome) {
  if (command.call->reuses_process) launch_.environment.set_all(command.environment);
  process_.emplace(launch_, supervisor_.open_output().get());
  supervisor_.children().expect_command(process_->child().pid);
  note_denials(process_->child(), outcome);
}

void CallRunner::ask(const RunCommand& command) {
  supervisor_.children().expect_call();
  process_->ask(command);
}

std::optional<CallAnswer> CallRunner::await_answer(const RunCommand& command,
                                                   CommandEnded& outcome) {
  Children& children = supervisor_.children();
  // The call may have been cancelled while the previous process was leaving.
  if (supervisor_.is_cancelled()) {
    outcome.cause = Cause::cancelled;
    return std::nullopt;
  }
  is_starting_ = !process_;
  std::optional<std::chrono::milliseconds> limit = command.timeout;
  if (is_starting_) {
    start_process(command, outcome);
    if (limit) limit = std::max(*limit, kMaxStartUp);
  } else {
    ask(command);
  }
  leftovers_.stop_watching();

  std::optional<CallAnswer> returned;
  for (Clock::time_point deadline = from_now(limit); !children.command_status();) {
    const Clock::time_point next =
        checkpointer_.follow_order(command, launch_.environment, deadline, outcome);
    if (outcome.cause != Cause::own_accord) break;
    // The keeper gets no signal when a child of the call ends, so it has to look.
    supervisor_.wait_eagerly(returned ? std::min(next, Clock::now() + kLookPeriod) : next,
                             process_->interest());
    children.reap();
    if (std::optional<CallAnswer> answer = process_->take_answer()) {
      if (answer->kind != CallAnswer::Kind::returned) return answer;
      if (is_starting_) {
        leftovers_.ignore_present(process_->child().pid);
        ask(command);
        is_starting_ = false;
        limit = command.timeout;
        deadline = from_now(limit);
      } else if (leftovers_.may_have_new()) {
        children.note_return_of_call();
        returned = std::move(answer);
        // The timeout must not strike before idle leftovers can be told from busy ones.
        deadline = std::max(deadline, Clock::now() + 2 * kMaxLeftoverIdle);
      } else {
        return answer;
      }
    }
    if (returned && !awaits_processes_of_call(command)) return returned;
    if (supervisor_.is_cancelled()) {
      outcome.cause = Cause::cancelled;
    } else if (limit && !checkpointer_.is_suspended() && Clock::now() >= deadline) {
      note_timeout(*limit, is_starting_, outcome);
    }
    if (outcome.cause != Cause::own_accord) break;
  }
  return std::nullopt;
}

// Idle processes are left alive, since they may be a pool that the next call uses again.
bool CallRunner::awaits_processes_of_call(const RunCommand& command) {
  bool any_runs = false;
  for (const ProcessEntry& process : leftovers_.list()) {
    if (process.has_ended()) supervisor_.children().note_zombie(process);
    any_runs = any_runs || !process.has_ended();
  }
  if (any_runs && leftovers_.are_awaited(command, launch_.environment)) return true;
  supervisor_.children().reap();
  leftovers_.ignore_present(process_->child().pid);
  return false;
}

void CallRunner::end_process() {
  if (!process_) return;
  Children& children = supervisor_.children();
  process_->hang_up();
  const Clock::time_point deadline = Clock::now() + launch_.kill_grace;
  while (children.reap() && !children.command_status() && Clock::now() < deadline)
    supervisor_.wait_for_event(deadline);
  if (children.reap()) supervisor_.end_tree(launch_);
  process_.reset();
}

}  // namespace gpuherd
