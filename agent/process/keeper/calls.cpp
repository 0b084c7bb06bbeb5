// Keeper: a call, in the warm process or in a new one.
#include <sys/wait.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/agent/process/keeper/keeper.hpp"
#include "gpuherd/common/fail.hpp"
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

void Keeper::run_call(const RunCommand& command, CommandEnded& outcome) {
  if (!command.call->reuses_process) launch_ = command;
  if (warm_ && (command.call->needs_new_process || !children_.reap() || children_.command_status()))
    end_warm_process();
  // To make a file takes about as long as a short call.
  log_.emplace(command, output_,
               command.call->log_may_be_absent ? JobLog::Opening::at_first_output
                                               : JobLog::Opening::at_once);

  std::optional<CallProcess::Answer> answer = await_answer(command, outcome);
  // Its source has changed, and it has not begun the call.
  while (answer && answer->kind == "stale") {
    end_warm_process();
    answer = await_answer(command, outcome);
  }

  if (!answer) {
    if (warm_) end_tree(command);
    warm_.reset();
    outcome.wait_status = children_.command_status().value_or(0);
    if (terminated_) outcome.cause = Cause::interrupted;
    if (outcome.cause != Cause::own_accord) return;
    outcome.problem =
        fmt::format("its process {} before the call returned", describe_exit(outcome.wait_status));
    if (outcome.wait_status == 0) outcome.wait_status = W_EXITCODE(1, 0);
  } else if (answer->kind == "returned") {
    outcome.result = std::move(answer->text);
    note_orphans_failure(outcome);
  } else {
    outcome.wait_status = W_EXITCODE(1, 0);
    outcome.problem = shortened(answer->text, kLongestProblem);
    if (answer->kind != "raised") end_warm_process();
    if (warm_ && leftovers_.may_have_new()) leftovers_.ignore_present(warm_->child().pid);
  }
  if (is_starting_ && outcome.cause == Cause::own_accord) outcome.cause = Cause::init_failed;
  // One that has been away is booked in a way that the next call could not take over.
  if (warm_ && noted_.move > 0) {
    if (noted_.suspended_since) {
      end_tree(command);
    } else {
      end_warm_process();
    }
    warm_.reset();
  }
  outcome.stays_warm = warm_.has_value();
}

void Keeper::start_warm_process(const RunCommand& command, CommandEnded& outcome) {
  launch_.environment.set_all(command.environment);
  Pipe pipe;
  warm_.emplace(launch_, pipe.inlet.get());
  children_.expect_command(warm_->child().pid);
  output_ = std::move(pipe.outlet);
  note_denials(warm_->child(), outcome);
}

void Keeper::ask(const RunCommand& command) {
  children_.expect_call();
  warm_->ask(command);
}

std::optional<CallProcess::Answer> Keeper::await_answer(const RunCommand& command,
                                                        CommandEnded& outcome) {
  // While the old process was leaving.
  if (is_cancelled_) {
    outcome.cause = Cause::cancelled;
    return std::nullopt;
  }
  is_starting_ = !warm_;
  is_starting_ ? start_warm_process(command, outcome) : ask(command);
  std::optional<CallProcess::Answer> returned;
  leftovers_.stop_watching();

  std::optional<std::chrono::milliseconds> limit = command.timeout;
  if (limit && is_starting_) limit = std::max(*limit, kMaxStartUp);
  for (Clock::time_point deadline = from_now(limit); !children_.command_status();) {
    const Clock::time_point next = follow_move_order(command, deadline, outcome);
    if (outcome.cause != Cause::own_accord) break;
    is_awaiting_answer_ = true;
    // The end of the call's own children is no news to the keeper, so it has to look.
    wait_for_event(returned ? std::min(next, Clock::now() + kLookPeriod) : next);
    is_awaiting_answer_ = false;
    children_.reap();
    warm_->exchange();
    while (std::optional<CallProcess::Answer> answer = warm_->take_answer()) {
      if (answer->kind == "ready") {
        leftovers_.ignore_present(warm_->child().pid);
        ask(command);
        is_starting_ = false;
        limit = command.timeout;
        deadline = from_now(limit);
      } else if (answer->kind == "returned" && leftovers_.may_have_new()) {
        children_.note_return_of_call();
        returned = std::move(answer);
        // It takes that long to see that they only idle.
        deadline = std::max(deadline, Clock::now() + 2 * kMaxLeftoverIdle);
      } else {
        return answer;
      }
    }
    if (returned && !awaits_processes_of_call(command)) return returned;
    if (is_cancelled_) {
      outcome.cause = Cause::cancelled;
    } else if (limit && !noted_.suspended_since && Clock::now() >= deadline) {
      note_timeout(*limit, is_starting_, outcome);
    }
    if (outcome.cause != Cause::own_accord) break;
  }
  return std::nullopt;
}

// Those that only idle stay, since they may be a pool that the next call uses again.
bool Keeper::awaits_processes_of_call(const RunCommand& command) {
  bool any_runs = false;
  for (const ProcessEntry& process : leftovers_.list()) {
    if (process.has_ended()) children_.note_zombie(process);
    any_runs = any_runs || !process.has_ended();
  }
  if (any_runs && awaits_leftovers(command)) return true;
  children_.reap();
  leftovers_.ignore_present(warm_->child().pid);
  return false;
}

void Keeper::end_warm_process() {
  if (!warm_) return;
  warm_->hang_up();
  const Clock::time_point deadline = Clock::now() + launch_.kill_grace;
  while (children_.reap() && !children_.command_status() && Clock::now() < deadline)
    wait_for_event(deadline);
  if (children_.reap()) end_tree(launch_);
  warm_.reset();
}

}  // namespace gpuherd
