// A terminal of a job's own, joined to the user's. While the job runs, every key goes to it, so
// Ctrl-C and Ctrl-Z mean what they mean in any shell.

#pragma once

#include <termios.h>

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

class TerminalRelay {
 public:
  using Clock = std::chrono::steady_clock;

  // Whether this process has the keyboard and the screen.
  static bool is_possible();

  TerminalRelay();
  TerminalRelay(const TerminalRelay&) = delete;
  TerminalRelay& operator=(const TerminalRelay&) = delete;
  // Shows the rest, and leaves the user's terminal as it found it.
  ~TerminalRelay();

  [[nodiscard]] int jobs_end() const { return jobs_end_.get(); }
  [[nodiscard]] bool is_in_use() const { return is_in_use_; }
  // Of a key or of output.
  [[nodiscard]] Clock::time_point last_activity() const { return last_activity_; }

 private:
  void relay();
  void follow_job_and_window();
  // Whether there was any.
  bool copy_output();

  termios modes_{};
  Fd own_end_;
  Fd jobs_end_;
  std::atomic<bool> is_in_use_ = false;
  std::atomic<bool> is_over_ = false;
  std::atomic<Clock::time_point> last_activity_;
  std::thread thread_;
};

}  // namespace gpuherd
