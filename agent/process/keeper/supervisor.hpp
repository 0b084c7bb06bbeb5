#pragma once

#include <chrono>
#include <optional>

#include "gpuherd/agent/process/keeper/children.hpp"
#include "gpuherd/agent/process/keeper/job_log.hpp"
#include "gpuherd/agent/process/keeper/mps_membership.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/wire/channel.hpp"

namespace gpuherd {

// Owns a keeper's process tree, and is the only place where a keeper waits. So during any wait,
// output is copied to the log, and orders and signals are noted.
class Supervisor {
 public:
  using Clock = std::chrono::steady_clock;

  // Makes this process a subreaper, so that it knows when the last process of a command has gone.
  explicit Supervisor(Fd channel);

  // False once the dispatcher has gone, or the keeper has been told to leave.
  [[nodiscard]] bool is_serving() const { return channel_ && !is_terminated_; }
  // The dispatcher's end. It exists while `is_serving`.
  Channel& channel() { return *channel_; }
  Children& children() { return children_; }
  // Damage to the server counts as an order to end.
  MpsMembership& mps() { return mps_; }

  void begin_attempt(const RunCommand& command);
  // Completes the log.
  void end_attempt(CommandEnded& outcome);
  [[nodiscard]] bool is_cancelled() const { return is_cancelled_; }
  [[nodiscard]] bool is_terminated() const { return is_terminated_; }
  // The latest, which may be for an earlier attempt or be carried out already.
  [[nodiscard]] MoveOrder move_order() const { return move_order_; }

  // Returns the end of the pipe that the command writes to.
  Fd open_output();
  void close_output() { output_.reset(); }
  void open_log(const RunCommand& command, JobLog::Opening opening);
  // A command in the foreground has no log, and gets no such line.
  void note_in_log(std::string_view line);

  void wait_for_event(Clock::time_point deadline);
  // The same for a warm process, whose calls and answers may come within microseconds.
  void wait_eagerly(Clock::time_point deadline, pollfd also = {.fd = -1});

  // Returns its exit status, or nothing if it had to be killed.
  std::optional<int> run_helper(const SpawnRequest& request, std::chrono::milliseconds limit);
  // Sends SIGTERM, and SIGKILL after the command's grace. Returns when all processes have gone.
  void end_tree(const RunCommand& command);

 private:
  void wait(Clock::time_point deadline, pollfd also, bool is_eager);
  // False if it is not running yet.
  bool end_container(const ContainerHandle& container, std::chrono::milliseconds grace);
  void read_signals();
  // Whether the dispatcher has just ordered the end of this attempt.
  bool take_orders_to_end();

  std::optional<Channel> channel_;  // none once the dispatcher has gone
  Fd signals_;
  Children children_;
  MpsMembership mps_;
  EagerPoll eager_poll_;
  Fd output_;
  std::optional<JobLog> log_;
  std::optional<Process> caller_;  // of a command in the foreground, while it lives
  Attempt attempt_;                // number 0 between commands
  MoveOrder move_order_;
  bool is_cancelled_ = false;
  bool is_terminated_ = false;
};

}  // namespace gpuherd
