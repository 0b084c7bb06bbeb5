#pragma once

#include <chrono>
#include <optional>

#include "gpuherd/common/jobs/record_file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/dispatcher/keeper/call_process.hpp"
#include "gpuherd/dispatcher/keeper/job_log.hpp"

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
  void note_outcome(bool is_call);
  static void note_denials(const Spawned& child, CommandEnded& outcome);

  void run_call(const RunCommand& command, CommandEnded& outcome);
  void start_warm_process(const RunCommand& command, CommandEnded& outcome);
  // Nothing if the process has ended, or must be ended for the cause that `outcome` then has.
  std::optional<CallProcess::Answer> await_answer(const RunCommand& command, CommandEnded& outcome);
  void end_warm_process();

  void run_command(const RunCommand& command, std::vector<Fd> attached, CommandEnded& outcome);
  void supervise(const RunCommand& command, pid_t child, CommandEnded& outcome);
  // For a command that has exited. Whether any of its processes is still left after a moment.
  bool await_leftovers(const RunCommand& command, pid_t child, CommandEnded& outcome);
  void end_tree(const RunCommand& command, pid_t child);
  // Whether any process is left.
  bool reap(pid_t child);
  // Until something happens.
  void wait_for_event(Clock::time_point deadline);
  // Suspends or restores the command if that is ordered, and stops the clock of `deadline`
  // meanwhile. Returns when to look at that again.
  Clock::time_point follow_move_order(const RunCommand& command, pid_t child,
                                      Clock::time_point& deadline, CommandEnded& outcome);
  // Empty if it went well.
  std::string run_checkpoint(const RunCommand& command, pid_t child, const char* verb);
  // Whether any of those that have been read is a new one to end the attempt.
  bool take_orders_to_end();

  std::optional<Channel> channel_;  // none once the dispatcher has gone
  RecordFile record_;
  KeeperRecord noted_;  // what is in there
  Fd grant_;
  MoveOrder move_order_;
  pid_t checkpoint_ = 0;  // the helper, while it runs
  int checkpoint_status_ = 0;
  Fd signals_;
  bool terminated_ = false;
  Attempt attempt_;  // number 0 between commands
  bool is_cancelled_ = false;
  std::optional<Process> caller_;  // of a command in the foreground, while it lives
  std::optional<CallProcess> warm_;
  RunCommand launch_;  // how that is started
  Fd output_;
  bool is_awaiting_answer_ = false;
  EagerPoll between_calls_;
  std::optional<JobLog> log_;  // of a command that is not in the foreground
  std::optional<int> status_;  // of the command itself
  int orphans_failure_ = 0;    // the status of the first other process that failed
};

}  // namespace gpuherd
