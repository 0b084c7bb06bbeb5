#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd {

// The processes that a command or a call has left running below its keeper, and whether they work.
class Leftovers {
 public:
  using Clock = std::chrono::steady_clock;

  // For a warm process: what is there now belongs to no later call.
  void ignore_present(pid_t warm_process);
  void ignore_none() { ignored_.clear(); }
  // Quick, unless some process has been started below this one since the last call.
  bool may_have_new();
  // Those that have ended and have not been reaped are among them.
  [[nodiscard]] std::vector<ProcessEntry> list() const;
  // "sleep and 2 more"; empty if none is running.
  [[nodiscard]] std::string describe() const;

  void stop_watching();
  // Their idle time counts from now.
  void start_watching();
  [[nodiscard]] bool is_watching() const { return next_look_ != Clock::time_point::max(); }
  [[nodiscard]] Clock::time_point next_look() const { return next_look_; }
  // `works_on_gpu` is asked only if they have done nothing else.
  bool have_idled(const std::function<bool()>& works_on_gpu);

 private:
  struct Activity {
    std::vector<pid_t> processes;
    std::chrono::milliseconds cpu_time{};
    std::uint64_t bytes_moved = 0;
    bool waits_for_disk = false;

    [[nodiscard]] bool shows_work_since(const Activity& earlier) const;
  };

  [[nodiscard]] Activity measure() const;

  std::vector<ProcessEntry> ignored_;
  pid_t warm_process_ = 0;
  pid_t latest_pid_ = 0;
  Activity last_look_;
  Clock::time_point next_look_ = Clock::time_point::max();
};

}  // namespace gpuherd
