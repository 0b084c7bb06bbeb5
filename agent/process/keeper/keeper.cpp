#include "gpuherd/agent/process/keeper/keeper.hpp"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <fstream>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/agent/process/keeper/result_file.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

using Cause = CommandEnded::Cause;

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
    std::vector<Fd> attached(command->log.empty() ? 3 : static_cast<int>(command->has_input));
    for (Fd& stream : attached) stream = channel_->take_descriptor();

    grant_ = command->grant != GrantId{} ? channel_->take_descriptor() : Fd();
    KeeperRecord next = command->record_for(getpid(), time_since_boot());
    if (warm_) next.warm_since = warm_->started();
    if (!record_.note_start(next)) break;
    noted_ = std::move(next);
    move_order_ = {};
    noted_.outcome = run(*command, std::move(attached));
    note_outcome(*command);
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

void Keeper::note_outcome(const RunCommand& command) {
  CommandEnded& outcome = *noted_.outcome;
  outcome.finished_at = microseconds_now();
  noted_.move_problem.clear();
  if (!noted_.holds_devices()) noted_.devices.clear();
  try {
    record_.write(noted_);
    if (!outcome.result.empty() && !command.call) unlink(command.result_file.c_str());
  } catch (const Error& error) {
    outcome.result.clear();
    outcome.fail_because(
        fmt::format("its result cannot be stored: {}{}", error.what(),
                    command.call ? "" : "; it is in " + keep_result_file(command)));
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
  std::array streams{kNullDevice, kNullDevice, kNullDevice};
  std::ranges::transform(attached, streams.begin(), &Fd::get);
  if (!command.log.empty()) {
    Pipe pipe;
    output_ = std::move(pipe.outlet);
    streams[1] = streams[2] = attached.emplace_back(std::move(pipe.inlet)).get();
    log_.emplace(command, output_, JobLog::Opening::at_once);
  }
  // An earlier attempt may have left one.
  unlink(command.result_file.c_str());
  const Spawned child = start_command(command, streams);
  attached.clear();
  note_denials(child, outcome);
  children_.expect_command(child.pid);
  supervise(command, outcome);
  if (const std::string flaw = take_result(command, outcome); !flaw.empty())
    outcome.fail_because(fmt::format("its result cannot be taken: {}; the file is kept as {}", flaw,
                                     keep_result_file(command)));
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

void Keeper::supervise(const RunCommand& command, CommandEnded& outcome) {
  Clock::time_point deadline =
      command.timeout ? Clock::now() + *command.timeout : Clock::time_point::max();
  leftovers_.ignore_none();
  leftovers_.stop_watching();
  while (outcome.cause == Cause::own_accord) {
    const Clock::time_point next = follow_move_order(command, deadline, outcome);
    if (outcome.cause != Cause::own_accord) break;
    const bool is_following = Clock::now() < children_.time_to_follow();
    const Clock::time_point look =
        is_following ? children_.time_to_follow() : leftovers_.next_look();
    // A helper's wait may have taken the news of the last process's end.
    if (children_.reap()) wait_for_event(std::min(next, look));
    if (!children_.reap() || (children_.command_status() && !awaits_leftovers(command))) break;
    if (is_cancelled_) {
      outcome.cause = Cause::cancelled;
    } else if (command.timeout && !noted_.suspended_since && Clock::now() >= deadline) {
      outcome.cause = Cause::timed_out;
      outcome.problem = "timed out after " + format_duration(*command.timeout);
    }
  }

  // Those that fail from here on do so because they are ended.
  if (children_.command_status() == 0 && !command.has_terminal) note_orphans_failure(outcome);
  if (children_.reap()) {
    const std::string left = leftovers_.describe();
    if (outcome.cause == Cause::own_accord && !left.empty())
      outcome.warnings.push_back(fmt::format(
          "left {} running, which gpuherd ended{}", left,
          leftovers_.is_watching() ? " after it had idled for " + format_duration(kMaxLeftoverIdle)
                                   : ""));
    end_tree(command);
  }
  if (outcome.wait_status == 0) outcome.wait_status = children_.command_status().value_or(0);
  if (terminated_ && (outcome.wait_status != 0 || outcome.cause == Cause::cancelled))
    outcome.cause = Cause::interrupted;
}

void Keeper::note_orphans_failure(CommandEnded& outcome) const {
  const std::optional<Children::Failure>& failure = children_.orphans_failure();
  if (!failure || outcome.cause != Cause::own_accord) return;
  outcome.wait_status = failure->status;
  outcome.problem = fmt::format("{}, which it had started in the background, {}", failure->program,
                                describe_exit(failure->status));
}

bool Keeper::awaits_leftovers(const RunCommand& command) {
  if (command.awaits_leftovers) return true;
  const bool is_following = Clock::now() < children_.time_to_follow();
  // What a failed command leaves may spin for ever, as the other ranks of a crashed run do.
  if (children_.command_status().value_or(0) != 0 || command.has_terminal)
    return is_following && !is_cancelled_;
  if (is_following) return true;

  if (!leftovers_.is_watching() && log_)
    log_->note(fmt::format("the {}; waiting for {}",
                           command.call ? "call has returned" : "command has exited",
                           leftovers_.describe()));
  if (!leftovers_.is_watching() || noted_.suspended_since) leftovers_.start_watching();
  return !leftovers_.have_idled([&] { return works_on_gpu(command); });
}

// Without an answer they count as working, since to end real work is the worse mistake.
bool Keeper::works_on_gpu(const RunCommand& command) try {
  const std::string program = helper_program("gpuherd-monitor");
  const SpawnRequest request{program,
                             {program, "look"},
                             command.call ? launch_.environment : command.environment,
                             {kNullDevice, kNullDevice, kNullDevice}};
  return run_helper(request, std::chrono::minutes(1)) != W_EXITCODE(kExitIdle, 0);
} catch (const Error&) {
  return true;
}

std::optional<int> Keeper::run_helper(const SpawnRequest& request,
                                      std::chrono::milliseconds limit) {
  const pid_t helper = spawn(request).pid;
  children_.expect_helper(helper);
  const Clock::time_point deadline = Clock::now() + limit;
  while (!children_.helper_status() && !is_cancelled_ && Clock::now() < deadline) {
    wait_for_event(deadline);
    children_.reap();
  }
  if (children_.helper_status()) return children_.helper_status();
  kill(helper, SIGKILL);
  wait_for_exit(helper, std::chrono::seconds(5));
  children_.reap();
  return std::nullopt;
}

void Keeper::end_tree(const RunCommand& command) {
  signal_tree(SIGTERM);
  // An interactive shell ignores that.
  if (command.has_terminal && !children_.command_status() &&
      ignores_termination(children_.command()))
    kill(children_.command(), SIGHUP);
  signal_tree(SIGCONT);
  Clock::time_point kill_at = Clock::now() + command.kill_grace;
  while (children_.reap()) {
    if (Clock::now() >= kill_at) {
      signal_tree(SIGKILL);
      kill_at = Clock::now() + kKillAgainAfter;
    }
    wait_for_event(kill_at);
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
