#include "gpuherd/agent/process/keeper/supervisor.hpp"

#include <sys/prctl.h>
#include <sys/signalfd.h>

#include <array>
#include <bit>
#include <csignal>
#include <fstream>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd {
namespace {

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

Supervisor::Supervisor(Fd channel) : channel_(std::move(channel)) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGUSR1, SIGTERM, SIGINT, SIGHUP, kMoveSignal})
    sigaddset(&handled, signal);
  sigprocmask(SIG_BLOCK, &handled, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
  signals_ = Fd(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_ || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) fail_errno("cannot become a keeper");
}

void Supervisor::begin_attempt(const RunCommand& command) {
  attempt_ = command.attempt;
  move_order_ = {};
  is_cancelled_ = false;
  try {
    // The keeper watches the caller itself, because the dispatcher may be gone when that ends.
    if (command.caller_pid > 0) caller_.emplace(command.caller_pid);
  } catch (const Error&) {
    caller_.reset();
  }
}

void Supervisor::end_attempt(CommandEnded& outcome) {
  if (log_) log_->finish(outcome);
  log_.reset();
  attempt_ = {};
  caller_.reset();
}

Fd Supervisor::open_output() {
  Pipe pipe;
  output_ = std::move(pipe.outlet);
  return std::move(pipe.inlet);
}

void Supervisor::open_log(const RunCommand& command, JobLog::Opening opening) {
  log_.emplace(command, output_, opening);
}

void Supervisor::note_in_log(std::string_view line) {
  if (log_) log_->note(line);
}

void Supervisor::wait_for_event(Clock::time_point deadline) {
  wait(deadline, {.fd = -1}, false);
}

void Supervisor::wait_eagerly(Clock::time_point deadline, pollfd also) {
  wait(deadline, also, true);
}

void Supervisor::wait(Clock::time_point deadline, pollfd also, bool is_eager) {
  if (take_orders_to_end()) return;

  const bool is_idle = attempt_.number == 0;
  const bool is_ending = is_idle ? is_terminated_ : is_cancelled_;
  std::array<pollfd, 6> events{{{signals_.get(), POLLIN, 0},
                                {channel_ ? channel_->fd() : -1, POLLIN, 0},
                                {log_ ? log_->fd() : -1, POLLIN, 0},
                                {caller_ ? caller_->fd() : -1, POLLIN, 0},
                                {is_ending ? -1 : mps_.fd(), POLLIN, 0},
                                also}};
  if (is_eager) {
    eager_poll_.until(events, deadline);
  } else {
    poll_until(events, deadline);
  }
  if (events[2].revents != 0) log_->copy_some();
  if (events[3].revents != 0) {
    caller_.reset();
    is_cancelled_ = true;
  }
  if (events[4].revents != 0) (is_idle ? is_terminated_ : is_cancelled_) = true;
  if (events[0].revents != 0) read_signals();
  try {
    if (channel_ && events[1].revents != 0) channel_->fill(Channel::Wait::no);
  } catch (const Disconnected&) {
    channel_.reset();
  }
  take_orders_to_end();
}

void Supervisor::read_signals() {
  for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) > 0;) {
    if (signal.ssi_signo == kMoveSignal) {
      move_order_ = std::bit_cast<MoveOrder>(signal.ssi_ptr);
    } else if (signal.ssi_signo != SIGCHLD) {
      is_cancelled_ = true;
      is_terminated_ = is_terminated_ || signal.ssi_signo != SIGUSR1;
    }
  }
}

// While a command runs, the dispatcher sends no other kind of order.
bool Supervisor::take_orders_to_end() {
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

std::optional<int> Supervisor::run_helper(const SpawnRequest& request,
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

// The engine's client would pass a signal on a second time, or leave without the last output.
bool Supervisor::end_container(const ContainerHandle& container, std::chrono::milliseconds grace) {
  constexpr std::chrono::seconds kTimeToGo{4};
  const auto await_client = [&](std::chrono::milliseconds limit) {
    const Clock::time_point deadline = Clock::now() + limit;
    while (children_.reap() && !children_.command_status() && Clock::now() < deadline)
      wait_for_event(deadline);
    return children_.command_status().has_value();
  };
  if (!container.signal("TERM")) return false;
  return await_client(grace) || (container.signal("KILL") && await_client(kTimeToGo));
}

void Supervisor::end_tree(const RunCommand& command) {
  const std::optional<ContainerHandle> container = command.handle_for(getpid());
  if (container && !children_.command_status()) end_container(*container, command.kill_grace);
  mps_.terminate_clients();
  signal_tree(SIGTERM);
  // An interactive shell ignores SIGTERM, but leaves on SIGHUP.
  if (command.has_terminal && !children_.command_status() &&
      ignores_termination(children_.command()))
    kill(children_.command(), SIGHUP);
  signal_tree(SIGCONT);
  Clock::time_point kill_at = Clock::now() + command.kill_grace;
  while (children_.reap()) {
    if (Clock::now() >= kill_at) {
      mps_.terminate_clients();
      signal_tree(SIGKILL);
      kill_at = Clock::now() + kKillAgainAfter;
    }
    wait_for_event(kill_at);
  }
  if (container) container->remove();
}

}  // namespace gpuherd
