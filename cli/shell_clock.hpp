// Tells the user of a terminal how long it lasts, and ends one that is left idle.

#pragma once

#include <optional>

#include "gpuherd/cli/terminal_relay.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

class ShellClock {
 public:
  using Clock = TerminalRelay::Clock;
  using Limit = std::optional<std::chrono::milliseconds>;

  ShellClock(const StateFolder& folder, const TerminalRelay& relay, JobId job, Limit time_limit);

  // Several times a second.
  void tick();

 private:
  void start();
  void warn_of_end();
  void watch_idleness();
  [[nodiscard]] bool is_device_busy();

  Queue queue_;  // the caller's own is waiting
  const TerminalRelay& relay_;
  JobId job_;
  Limit time_limit_;
  Limit idle_limit_;
  std::optional<Clock::time_point> started_at_;
  std::vector<Clock::duration> warnings_;  // how long before the end; the last is next
  Clock::time_point busy_at_;
  Clock::time_point look_at_;
  bool has_warned_of_idleness_ = false;
};

}  // namespace gpuherd
