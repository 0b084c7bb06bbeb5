#pragma once

#include "gpuherd/agent/process/keeper/supervisor.hpp"
#include "gpuherd/model/jobs/record_file.hpp"

namespace gpuherd {

// Moves a command off its GPU and back, through gpuherd-checkpoint. The keeper's record answers
// each order.
class Checkpointer {
 public:
  using Clock = Supervisor::Clock;

  Checkpointer(Supervisor& supervisor, const RecordFile& file, KeeperRecord& record)
      : supervisor_(supervisor), file_(file), record_(record) {}

  [[nodiscard]] bool is_suspended() const { return record_.suspended_since.has_value(); }
  // Whether it has dealt with any order for this attempt.
  [[nodiscard]] bool has_moved() const { return record_.move > 0; }

  // Carries out a new order, and puts `deadline` off by the time spent suspended. Returns until
  // when the caller may wait. `environment` is that of the command's process.
  Clock::time_point follow_order(const RunCommand& command, const Environment& environment,
                                 Clock::time_point& deadline, CommandEnded& outcome);

 private:
  struct CheckpointResult {
    std::string problem;  // empty if it went well
    bool is_untouched = false;
  };

  CheckpointResult run_checkpoint(const char* verb, const Environment& environment,
                                  std::chrono::milliseconds limit);

  Supervisor& supervisor_;
  const RecordFile& file_;
  KeeperRecord& record_;
};

}  // namespace gpuherd
