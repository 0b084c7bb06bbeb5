#pragma once

#include <chrono>
#include <optional>

#include "gpuherd/agent/process/keeper/call_process.hpp"
#include "gpuherd/agent/process/keeper/children.hpp"
#include "gpuherd/agent/process/keeper/job_log.hpp"
#include "gpuherd/agent/process/keeper/leftovers.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/model/jobs/record_file.hpp"

namespace gpuherd {

// The parent of one command, or of one warm process, at a time. It outlives the dispatcher, since
// only a parent learns an exit code, and as a subreaper it knows when the last process of the
// command has gone.
class Keeper {
 public:
  Keeper(Fd channel, Fd record);

  // Returns when it is idle and no dispatcher wants it any more.
  void serve();

 private:
  using Clock = std::chrono::steady_clock;

  // The record is one page.
  static constexpr std::size_t kLongestProblem = 600;

  CommandEnded run(const RunCommand& command, std::vector<Fd> attached);
  void note_outcome(const RunCommand& command);
  static void note_denials(const Spawned& child, CommandEnded& outcome);

  void run_call(const RunCommand& command, CommandEnded& outcome);
  void start_warm_process(const RunCommand& command, CommandEnded& outcome);
  // Nothing if the process has ended, or must be ended for the cause that `outcome` then has.
  std::optional<CallProcess::Answer> await_answer(const RunCommand& command, CommandEnded& outcome);
  void ask(const RunCommand& command);
  void end_warm_process();

  void run_command(const RunCommand& command, std::vector<Fd> attached, CommandEnded& outcome);
  void supervise(const RunCommand& command, CommandEnded& outcome);
  // For a command that has exited, or a call that has returned. Whether what it has left running is
  // still to be waited for.
  bool awaits_leftovers(const RunCommand& command);
  bool awaits_processes_of_call(const RunCommand& command);
  void note_orphans_failure(CommandEnded& outcome) const;
  // Whether any of its processes has work on a GPU.
  bool works_on_gpu(const RunCommand& command);
  void end_tree(const RunCommand& command);
  // Its exit status, or nothing if it had to be killed.
  std::optional<int> run_helper(const SpawnRequest& request, std::chrono::milliseconds limit);
  // Until something happens.
  void wait_for_event(Clock::time_point deadline);
  // Suspends or restores the command if that is ordered, and stops the clock of `deadline`
  // meanwhile. Returns when to look at that again.
  Clock::time_point follow_move_order(const RunCommand& command, Clock::time_point& deadline,
                                      CommandEnded& outcome);
  struct CheckpointResult {
    std::string problem;  // empty if it went well
    bool is_untouched = false;
  };
  CheckpointResult run_checkpoint(const RunCommand& command, const char* verb);
  // Whether any of those that have been read is a new one to end the attempt.
  bool take_orders_to_end();

  std::optional<Channel> channel_;  // none once the dispatcher has gone
  RecordFile record_;
  KeeperRecord noted_;  // what is in there
  Fd grant_;
  MoveOrder move_order_;
  Children children_;
  Fd signals_;
  bool terminated_ = false;
  Attempt attempt_;  // number 0 between commands
  bool is_cancelled_ = false;
  std::optional<Process> caller_;  // of a command in the foreground, while it lives
  std::optional<CallProcess> warm_;
  RunCommand launch_;  // how that is started
  Fd output_;
  bool is_awaiting_answer_ = false;
  bool is_starting_ = false;  // the warm process has not got through its `init`
  EagerPoll between_calls_;
  std::optional<JobLog> log_;  // of a command that is not in the foreground
  Leftovers leftovers_;
};

}  // namespace gpuherd
