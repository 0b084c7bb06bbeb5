#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/agent/process/keeper/checkpointer.hpp"
#include "gpuherd/agent/process/keeper/supervisor.hpp"
#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd {

// The processes that a command or a call has left running below its keeper, and whether they work.
class Leftovers {
 public:
  using Clock = std::chrono::steady_clock;

  Leftovers(Supervisor& supervisor, const Checkpointer& checkpointer)
      : supervisor_(supervisor), checkpointer_(checkpointer) {}

  // For a command that has exited, or a call that has returned. Whether its job must still wait for
  // them. `environment` is that of the command's process.
  bool are_awaited(const RunCommand& command, const Environment& environment);

  // For a warm process: what is there now belongs to no later call.
  void ignore_present(pid_t warm_process);
  // False if no process has been started below the keeper since this was last asked. It is cheap.
  bool may_have_new();
  // Those that have ended and have not been reaped are among them.
  [[nodiscard]] std::vector<ProcessEntry> list() const;
  // "sleep and 2 more"; empty if none is running.
  [[nodiscard]] std::string describe() const;

  void stop_watching();
  [[nodiscard]] bool is_watching() const { return next_look_ != Clock::time_point::max(); }
  [[nodiscard]] Clock::time_point next_look() const { return next_look_; }

 private:
  struct Activity {
    std::vector<pid_t> processes;
    std::chrono::milliseconds cpu_time{};
    std::uint64_t bytes_moved = 0;
    bool waits_for_disk = false;

    [[nodiscard]] bool shows_work_since(const Activity& earlier) const;
  };

  [[nodiscard]] Activity measure() const;
  // Their idle time counts from now.
  void start_watching();
  // As in `(sleep 30; python train.py) &`. Later ones do not count, since a loop never ends.
  void note_delays();
  void note_delay(std::optional<std::chrono::seconds> time);
  bool have_idled(const Environment& environment);
  bool have_work_on_gpu(const Environment& environment);

  Supervisor& supervisor_;
  const Checkpointer& checkpointer_;

  std::vector<ProcessEntry> ignored_;
  pid_t warm_process_ = 0;
  pid_t latest_pid_ = 0;
  Activity last_look_;
  Clock::time_point delayed_until_;
  bool has_idled_before_ = false;
  Clock::time_point next_look_ = Clock::time_point::max();
};

}  // namespace gpuherd
