#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "gpuherd/python/native/calls.hpp"
#include "gpuherd/python/native/pool_process.hpp"

namespace gpuherd::python {

struct PoolOptions {
  std::size_t most_processes = 1;
  std::uint32_t retries = 0;
  std::optional<std::chrono::milliseconds> timeout;
  std::size_t most_calls_per_process = SIZE_MAX;
};

// Hands calls to processes, and has as many of those in the queue as the calls can use. It runs on
// a thread of its own, so no device waits for Python's lock. Any thread may call it.
class Pool {
 public:
  static std::shared_ptr<Pool> start(JobOrder order, PoolOptions options);
  Pool(JobOrder order, PoolOptions options);

  [[nodiscard]] std::size_t most_processes() const { return options_.most_processes; }

  // Before the first call.
  void set_initializer(std::shared_ptr<Constant> routine, Payload arguments);
  void submit(std::vector<Call> calls);
  // For more calls. If not, there will be news when it has.
  [[nodiscard]] bool has_room();
  // How many of those had not begun, and now never will.
  std::size_t cancel(CallId first, CallId last);
  // Ends the processes that are running one of those, which then gets no answer.
  void interrupt(CallId first, CallId last);
  [[nodiscard]] bool is_running(CallId call);
  // Ends the processes once all calls are answered.
  void close();
  // Ends them now, and answers nothing more.
  void terminate();

  // Blocks until there is any.
  PoolNews take_news();

 private:
  using Stage = PoolProcess::Stage;
  using Returns = PoolProcess::Returns;

  [[nodiscard]] bool is_full() const;
  void run();
  void take_turn(std::unique_lock<std::mutex>& lock);
  void accept(Returns returns);
  void spend_attempt(Call call, Outcome outcome, Payload value);
  void hand_out();
  void watch_batch(PoolProcess& process);
  void break_down(Outcome outcome, Payload cause);
  void end_all();

  void advance_stage(PoolProcess& process);
  // Whether nothing more is to be learned of it.
  bool account_for_end(PoolProcess& process);
  void resize();
  void dismiss(PoolProcess& process);
  void tidy();
  void tell_obstacle();
  // Whether that time has come. If not, there will be a turn when it has.
  bool is_due(Clock::time_point time);

  std::shared_ptr<const JobOrder> order_;
  PoolOptions options_;
  std::shared_ptr<const WakeUp> wake_up_ = std::make_shared<WakeUp>();

  std::mutex mutex_;
  std::condition_variable has_news_;
  PoolNews news_;
  Call initializer_;
  WaitingCalls waiting_;
  std::list<PoolProcess> processes_;
  std::uint64_t processes_started_ = 0;
  std::size_t failed_starts_ = 0;  // since a call was last answered
  bool is_room_awaited_ = false;
  bool is_closed_ = false;
  bool is_terminated_ = false;

  Clock::time_point now_;
  Clock::time_point next_turn_;
  Clock::time_point last_demand_;                    // when a call last waited
  std::optional<Clock::time_point> unserved_since_;  // calls wait, and no process has started
  Clock::time_point last_tidied_;
  bool has_told_obstacle_ = false;
};

}  // namespace gpuherd::python
