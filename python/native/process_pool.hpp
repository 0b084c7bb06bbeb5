#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "gpuherd/python/native/call_book.hpp"
#include "gpuherd/python/native/scaler.hpp"

namespace gpuherd::python {

// Hands calls to processes. It works in turns on a thread of its own, so no device waits for
// Python's lock. Any thread may call it.
class ProcessPool {
 public:
  static std::shared_ptr<ProcessPool> start(JobOrder order, PoolOptions options);
  ProcessPool(JobOrder order, PoolOptions options);

  [[nodiscard]] std::size_t most_processes() const { return options_.most_processes; }

  // Before the first call.
  void set_initializer(std::shared_ptr<Constant> routine, Payload arguments);
  void submit(std::vector<Call> calls);
  // Whether it takes more calls. If not, there will be news when it does.
  [[nodiscard]] bool has_room();
  // Returns how many of those had not begun, and now never will.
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

  [[nodiscard]] bool is_full();
  void run();
  void take_turn(std::unique_lock<std::mutex>& lock);
  void hand_out();
  // For a process that has never returned from a call. Whether to leave the calls to others.
  bool awaits_probe(const PoolProcess& process);
  // Whether a process on a device where the call has not failed is there, or can be had.
  bool has_other_device_for(const Call& call);
  void watch_batch(PoolProcess& process);
  void free_unused_memory();
  void tell_obstacle();

  PoolOptions options_;
  std::shared_ptr<const WakeUp> wake_up_ = std::make_shared<WakeUp>();

  std::mutex mutex_;
  std::condition_variable has_news_;
  PoolNews news_;
  TurnTimer timer_;
  DeviceHealth health_;
  CallBook calls_{options_, health_, timer_, news_};
  Scaler scaler_;
  bool is_room_awaited_ = false;
  bool is_closed_ = false;

  std::optional<Clock::time_point> unserved_since_;  // calls wait, and no process has started
  Clock::time_point last_freed_;
  bool has_told_obstacle_ = false;
};

}  // namespace gpuherd::python
