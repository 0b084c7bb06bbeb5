#include "gpuherd/dispatcher/keeper/keeper.hpp"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <fstream>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobs/report.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/dispatcher/keeper/command.hpp"
#include "gpuherd/dispatcher/keeper/result_file.hpp"

namespace gpuherd {
namespace {

using Cause = CommandEnded::Cause;

// A `tee` or a helper of Python's ends by itself, just after the command.
constexpr std::chrono::milliseconds kTimeToFollow{1000};
// A process may fork between being listed and being killed.
constexpr std::chrono::milliseconds kKillAgainAfter{50};

bool ignores_termination(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  std::string word;
  while (status >> word && word != "SigIgn:") continue;
  std::uint64_t ignored = 0;
  status >> std::hex >> ignored;
  return (ignored & (1U << (SIGTERM - 1))) != 0;
}

void signal_tree(int signal) {
  for (const pid_t pid : descendants_of(getpid())) kill(pid, signal);
}

}  // namespace

Keeper::Keeper(Fd channel, Fd record) : channel_(std::move(channel)), record_(std::move(record)) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGUSR1, SIGTERM, SIGINT, SIGHUP, kMoveSignal})
    sigaddset(&handled, signal);
  sigprocmask(SIG_BLOCK, &handled, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
  signals_ = Fd(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_ || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) fail_errno("cannot become a keeper");
}

void Keeper::serve() {
  while (channel_ && !terminated_) {
    const std::optional<KeeperOrder> order = channel_->next<KeeperOrder>();
    if (!order) {
      wait_for_event(Clock::time_point::max());
      continue;
    }
    const auto* command = std::get_if<RunCommand>(&*order);
    if (command == nullptr) continue;
    std::vector<Fd> attached(command->log.empty() ? 3 : 0);
    for (Fd& stream : attached) stream = channel_->take_descriptor();

    grant_ = command->grant != GrantId{} ? channel_->take_descriptor() : Fd();
    KeeperRecord next = command->record_for(getpid(), time_since_boot());
    if (warm_) next.warm_since = warm_->started();
    if (!record_.note_start(next)) break;
    noted_ = std::move(next);
    move_order_ = {};
    noted_.outcome = run(*command, std::move(attached));
    note_outcome(command->call.has_value());
    if (!warm_) grant_.reset();
    try {
      // A keeper that is leaving must not look idle; its record is read once it has gone.
      if (channel_ && !terminated_) channel_->send(*noted_.outcome);
    } catch (const Disconnected&) {
      break;
    }
  }
  if (!warm_) return;
  end_warm_process();
  noted_.outcome->stays_warm = false;
  record_.write(noted_);
}

void Keeper::note_outcome(bool is_call) {
  CommandEnded& outcome = *noted_.outcome;
  outcome.finished_at = microseconds_now();
  noted_.move_problem.clear();
  if (!noted_.holds_devices()) noted_.devices.clear();
  try {
    record_.write(noted_);
  } catch (const Error& error) {
    outcome.result.clear();
    const std::string problem = fmt::format("its result cannot be stored: {}", error.what());
    // A call's result is its work.
    if (is_call) outcome.wait_status = W_EXITCODE(1, 0);
    (is_call ? outcome.problem : outcome.warnings.emplace_back()) = problem;
    noted_.devices.clear();
    record_.write(noted_);
  }
}

void Keeper::note_denials(const Spawned& child, CommandEnded& outcome) {
  const std::vector<std::string> denied = names_of(child.denials);
  if (denied.empty()) return;
  outcome.warnings.push_back(
      fmt::format("did not get its submitter's {}, as the dispatcher was started with less; "
                  "`gpuherd stop` has the next command start another",
                  join(denied, ", ")));
}

void Keeper::run_command(const RunCommand& command, std::vector<Fd> attached,
                         CommandEnded& outcome) {
  if (attached.empty()) {
    Pipe pipe;
    output_ = std::move(pipe.outlet);
    attached.push_back(std::move(pipe.inlet));
    log_.emplace(command, output_);
  }
  std::array streams{kNullDevice, attached[0].get(), attached[0].get()};
  if (!log_) std::ranges::transform(attached, streams.begin(), &Fd::get);
  // One that a lost attempt has left.
  unlink(command.result_file.c_str());
  const Spawned child = start_command(command, streams);
  attached.clear();
  note_denials(child, outcome);
  supervise(command, child.pid, outcome);
  take_result(command.result_file, outcome);
}

CommandEnded Keeper::run(const RunCommand& command, std::vector<Fd> attached) {
  CommandEnded outcome{command.attempt};
  attempt_ = command.attempt;
  is_cancelled_ = false;
  try {
    // The dispatcher would notice too, but there may be none by then.
    if (command.caller_pid > 0) caller_.emplace(command.caller_pid);
  } catch (const Error&) {
    caller_.reset();
  }
  try {
    command.call ? run_call(command, outcome) : run_command(command, std::move(attached), outcome);
  } catch (const StartFailure& failure) {
    end_warm_process();
    outcome.cause = failure.is_shortage() ? Cause::postponed : Cause::not_started;
    outcome.wait_status = W_EXITCODE(failure.exit_code(), 0);
    outcome.problem = shortened(failure.what(), kLongestProblem);
  }
  if (log_) log_->finish(outcome);
  log_.reset();
  if (!warm_) output_.reset();
  attempt_ = {};
  caller_.reset();
  return outcome;
}

void Keeper::supervise(const RunCommand& command, pid_t child, CommandEnded& outcome) {
  Clock::time_point deadline =
      command.timeout ? Clock::now() + *command.timeout : Clock::time_point::max();

  status_.reset();
  orphans_failure_ = 0;
  bool processes_left = true;
  const auto has_ended = [&] { return status_ && !(command.awaits_leftovers && processes_left); };
  while (outcome.cause == Cause::own_accord) {
    const Clock::time_point next = follow_move_order(command, child, deadline, outcome);
    if (outcome.cause != Cause::own_accord) break;
    wait_for_event(next);
    processes_left = reap(child);
    if (has_ended()) break;
    if (is_cancelled_) {
      outcome.cause = Cause::cancelled;
    } else if (command.timeout && !noted_.suspended_since && Clock::now() >= deadline) {
      outcome.cause = Cause::timed_out;
      outcome.problem = "timed out after " + format_duration(*command.timeout);
    }
  }
  if (processes_left && has_ended()) processes_left = await_leftovers(command, child, outcome);
  // What a command leaves running could still hold the GPU.
  if (processes_left) end_tree(command, child);
  outcome.wait_status = status_.value_or(0);
  if (command.awaits_leftovers && outcome.wait_status == 0) outcome.wait_status = orphans_failure_;

  if (terminated_ && (outcome.wait_status != 0 || outcome.cause == Cause::cancelled))
    outcome.cause = Cause::interrupted;
}

bool Keeper::await_leftovers(const RunCommand& command, pid_t child, CommandEnded& outcome) {
  const Clock::time_point deadline = Clock::now() + std::min(kTimeToFollow, command.kill_grace);
  while (!is_cancelled_ && Clock::now() < deadline) {
    wait_for_event(deadline);
    if (!reap(child)) return false;
  }
  const std::vector<pid_t> left = descendants_of(getpid());
  if (left.empty()) return true;
  outcome.warnings.push_back(
      fmt::format("left {}{} running, which gpuherd ended; if that was its work, `wait` for it",
                  program_of(left.front()),
                  left.size() > 1 ? fmt::format(" and {} more", left.size() - 1) : ""));
  return true;
}

void Keeper::end_tree(const RunCommand& command, pid_t child) {
  signal_tree(SIGTERM);
  // An interactive shell ignores that.
  if (command.has_terminal && !status_ && ignores_termination(child)) kill(child, SIGHUP);
  signal_tree(SIGCONT);
  Clock::time_point kill_at = Clock::now() + command.kill_grace;
  while (reap(child)) {
    if (Clock::now() >= kill_at) {
      signal_tree(SIGKILL);
      kill_at = Clock::now() + kKillAgainAfter;
    }
    wait_for_event(kill_at);
  }
}

bool Keeper::reap(pid_t child) {
  while (true) {
    int status = 0;
    const pid_t ended = waitpid(-1, &status, WNOHANG);
    if (ended <= 0) return ended == 0;
    if (ended == checkpoint_) {
      std::tie(checkpoint_, checkpoint_status_) = std::pair(0, status);
      continue;
    }
    if (ended == child) status_ = status;
    // SIGTERM is how a script ends a helper of its own.
    if (orphans_failure_ == 0 && status != SIGTERM) orphans_failure_ = status;
  }
}

// During a command, the only order there can be is one to end some attempt.
bool Keeper::take_orders_to_end() {
  bool asked = false;
  while (channel_ && attempt_.number > 0) {
    const std::optional<KeeperOrder> order = channel_->next<KeeperOrder>();
    if (!order) break;
    const auto* end = std::get_if<EndCommand>(&*order);
    asked = asked || (end != nullptr && end->attempt == attempt_);
  }
  is_cancelled_ = is_cancelled_ || asked;
  return asked;
}

void Keeper::wait_for_event(Clock::time_point deadline) {
  if (take_orders_to_end()) return;

  std::array<pollfd, 5> events{{{signals_.get(), POLLIN, 0},
                                {channel_ ? channel_->fd() : -1, POLLIN, 0},
                                {log_ ? log_->fd() : -1, POLLIN, 0},
                                {caller_ ? caller_->fd() : -1, POLLIN, 0},
                                is_awaiting_answer_ ? warm_->interest() : pollfd{-1, 0, 0}}};
  warm_ ? between_calls_.until(events, deadline) : poll_until(events, deadline);
  if (events[2].revents != 0) log_->copy_some();
  bool signalled_to_end = events[3].revents != 0;
  if (signalled_to_end) caller_.reset();
  for (signalfd_siginfo signal{};
       events[0].revents != 0 && read(signals_.get(), &signal, sizeof signal) > 0;) {
    if (signal.ssi_signo == kMoveSignal) {
      move_order_ = std::bit_cast<MoveOrder>(signal.ssi_ptr);
      continue;
    }
    signalled_to_end = signalled_to_end || signal.ssi_signo != SIGCHLD;
    terminated_ = terminated_ || (signal.ssi_signo != SIGCHLD && signal.ssi_signo != SIGUSR1);
  }
  try {
    if (channel_ && events[1].revents != 0) channel_->fill(Channel::Wait::no);
  } catch (const Disconnected&) {
    channel_.reset();
  }
  take_orders_to_end();
  is_cancelled_ = is_cancelled_ || signalled_to_end;
}

}  // namespace gpuherd
