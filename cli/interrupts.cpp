#include "gpuherd/cli/interrupts.hpp"

#include <sys/signalfd.h>

#include <csignal>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {

Interrupts::Interrupts(std::initializer_list<int> further) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  for (const int signal : further) sigaddset(&signals, signal);
  // Under nohup, a hang-up is meant to change nothing.
  struct sigaction on_hang_up{};
  sigaction(SIGHUP, nullptr, &on_hang_up);
  if (on_hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  signals_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals_) fail_errno("cannot watch for Ctrl-C");
}

int Interrupts::take() {  // NOLINT(readability-make-member-function-const): it consumes the signal
  signalfd_siginfo signal{};
  return read(signals_.get(), &signal, sizeof signal) > 0 ? static_cast<int>(signal.ssi_signo) : 0;
}

}  // namespace gpuherd
