#include "gpuherd/agent/process/keeper/keeper.hpp"

#include <sys/wait.h>

#include <thread>

#include <fmt/core.h>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/agent/process/keeper/result_file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/model/jobs/report.hpp"

namespace gpuherd {

using Cause = CommandEnded::Cause;

void Keeper::serve() {
  while (std::optional<RunCommand> command = await_command()) {
    Channel& channel = supervisor_.channel();
    std::vector<Fd> attached(command->log.empty() ? 3 : static_cast<int>(command->has_input));
    for (Fd& stream : attached) stream = channel.take_descriptor();
    grant_ = command->grant != GrantId{} ? channel.take_descriptor() : Fd();

    KeeperRecord next = command->record_for(getpid(), time_since_boot());
    next.warm_since = calls_.warm_since();
    if (!file_.note_start(next)) break;
    record_ = std::move(next);
    record_.outcome = run(*command, std::move(attached));
    store_outcome(*command);
    if (!calls_.warm_since()) grant_.reset();
    try {
      // A keeper that is leaving must not look idle. Its record is read once it has gone.
      if (supervisor_.is_serving()) supervisor_.channel().send(*record_.outcome);
    } catch (const Disconnected&) {
      break;
    }
  }
  if (!calls_.warm_since()) return;
  calls_.end_process();
  supervisor_.mps().leave();
  record_.outcome->stays_warm = false;
  // The last call has its outcome, and this is for what its process wrote as it left.
  CommandEnded late;
  stage_.take_down(late);
  file_.write(record_);
}

std::optional<RunCommand> Keeper::await_command() {
  constexpr auto kForEver = Supervisor::Clock::time_point::max();
  while (supervisor_.is_serving()) {
    if (std::optional<KeeperOrder> order = supervisor_.channel().next<KeeperOrder>()) {
      if (auto* command = std::get_if<RunCommand>(&*order)) return std::move(*command);
    } else if (calls_.warm_since()) {
      supervisor_.wait_eagerly(kForEver);
    } else {
      supervisor_.wait_for_event(kForEver);
    }
  }
  return std::nullopt;
}

CommandEnded Keeper::run(RunCommand& command, std::vector<Fd> attached) {
  CommandEnded outcome{command.attempt};
  const auto start = Supervisor::Clock::now();
  supervisor_.begin_attempt(command);
  try {
    if (command.mps) supervisor_.mps().join(command, outcome);
    stage_.set_up(command);
    if (command.call) {
      calls_.run(command, outcome);
    } else {
      commands_.run(command, std::move(attached), outcome);
    }
  } catch (const StartFailure& failure) {
    calls_.end_process();
    outcome.cause = failure.is_shortage() ? Cause::postponed : Cause::not_started;
    outcome.wait_status = W_EXITCODE(failure.exit_code(), 0);
    outcome.problem = shortened(failure.what(), kLongestProblem);
  }
  // The monitor has to see a neighbour's excess while this job still holds its claim.
  constexpr Supervisor::Clock::duration kTwoSamples = std::chrono::milliseconds(500);
  if (command.shares_watched_card && outcome.wait_status != 0 && !supervisor_.mps().is_member() &&
      (outcome.cause == Cause::own_accord || outcome.cause == Cause::init_failed))
    std::this_thread::sleep_for(std::min(kTwoSamples, Supervisor::Clock::now() - start));
  supervisor_.mps().judge(outcome);
  const bool is_spoiled = outcome.isolation != Isolation::none;
  if (outcome.stays_warm && (is_spoiled || stage_.needs_process_to_end(calls_.pid()))) {
    calls_.end_process();
    outcome.stays_warm = false;
  }
  if (!outcome.stays_warm) supervisor_.mps().leave();
  if (outcome.cause != Cause::postponed && !is_spoiled) take_result(command, outcome);
  supervisor_.end_attempt(outcome);

  stage_.take_down(outcome);
  if (!calls_.warm_since()) supervisor_.close_output();
  return outcome;
}

void Keeper::store_outcome(const RunCommand& command) {
  CommandEnded& outcome = *record_.outcome;
  const std::optional<std::uint64_t> kept = size_to_keep(command, outcome);
  const bool is_file_spent = kept == 0;
  if (!command.log_is_users) outcome.log_bytes += kept.value_or(0);
  outcome.finished_at = microseconds_now();
  record_.move_problem.clear();
  if (!record_.holds_devices()) record_.devices.clear();
  try {
    file_.write(record_);
    if (is_file_spent) unlink(command.result_file.c_str());
  } catch (const Error& error) {
    outcome.result.clear();
    outcome.fail_because(fmt::format("its result cannot be stored: {}{}", error.what(),
                                     command.call ? "" : "; it is in " + command.result_file));
    record_.devices.clear();
    file_.write(record_);
  }
}

}  // namespace gpuherd
