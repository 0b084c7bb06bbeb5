#include "gpuherd/cli/terminal_relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

bool TerminalRelay::is_possible() {
  return isatty(STDOUT_FILENO) != 0 && isatty(STDERR_FILENO) != 0 &&
         tcgetpgrp(STDIN_FILENO) == getpgrp();
}

TerminalRelay::TerminalRelay()
    : own_end_(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK)) {
  if (!own_end_ || unlockpt(own_end_.get()) != 0 || tcgetattr(STDIN_FILENO, &modes_) != 0)
    fail_errno("cannot make a terminal");
  jobs_end_ = open_file(ptsname(own_end_.get()), O_RDWR | O_NOCTTY);
  tcsetattr(jobs_end_.get(), TCSANOW, &modes_);
  follow_job_and_window();
  thread_ = std::thread([this] { relay(); });
}

TerminalRelay::~TerminalRelay() {
  is_over_ = true;
  thread_.join();
  while (copy_output()) continue;
  if (is_in_use_) tcsetattr(STDIN_FILENO, TCSADRAIN, &modes_);
}

// While the job waits, Ctrl-C is for this process.
void TerminalRelay::follow_job_and_window() {
  if (winsize size{}; ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
    ioctl(own_end_.get(), TIOCSWINSZ, &size);
  const bool has_job = tcgetpgrp(own_end_.get()) > 0;
  if (has_job == is_in_use_) return;
  termios modes = modes_;
  if (has_job) cfmakeraw(&modes);
  tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
  last_activity_ = Clock::now();
  is_in_use_ = has_job;
}

bool TerminalRelay::copy_output() {
  std::array<char, 16384> bytes{};
  const ssize_t got = read(own_end_.get(), bytes.data(), bytes.size());
  if (got <= 0) return false;
  std::fwrite(bytes.data(), 1, got, stdout);
  std::fflush(stdout);
  last_activity_ = Clock::now();
  return true;
}

void TerminalRelay::relay() {
  constexpr int kMillisecondsBetweenLooks = 50;
  std::string typed;
  for (bool has_keyboard = true; !is_over_;) {
    const bool takes_keys = is_in_use_ && has_keyboard && typed.empty();
    std::array<pollfd, 2> events{
        {{takes_keys ? STDIN_FILENO : -1, POLLIN, 0},
         {own_end_.get(), static_cast<short>(typed.empty() ? POLLIN : POLLIN | POLLOUT), 0}}};
    poll(events.data(), events.size(), kMillisecondsBetweenLooks);
    follow_job_and_window();
    copy_output();
    if (events[0].revents != 0 && is_in_use_) {
      typed.resize(4096);
      typed.resize(std::max<ssize_t>(read(STDIN_FILENO, typed.data(), typed.size()), 0));
      has_keyboard = !typed.empty();
      last_activity_ = Clock::now();
    }
    if (!typed.empty())
      typed.erase(0, std::max<ssize_t>(write(own_end_.get(), typed.data(), typed.size()), 0));
  }
}

}  // namespace gpuherd
