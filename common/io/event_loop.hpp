// Boost.Asio behind a small interface. Everything in the dispatcher runs on this one thread, apart
// from the work given to `in_background`. No callback runs after its Watch or Timer is gone.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <string>

namespace gpuherd {

using Callback = std::function<void()>;

class EventLoop {
 public:
  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  // A turn is a batch of callbacks, then `end_of_turn`, then what was left for `after_turn`.
  void run(const Callback& end_of_turn);
  void stop();

  // Runs in a later turn.
  void post(Callback callback);
  void after_turn(Callback callback);
  // The next event may come within microseconds, which is less than it takes to wake a core.
  void stay_awake_briefly();
  // For work that may block. `done` runs on the loop, with what `work` threw, if anything.
  void in_background(Callback work, std::function<void(const std::exception_ptr&)> done);
  // SIGINT, SIGTERM or SIGHUP.
  void on_termination(Callback callback);

  [[nodiscard]] static std::chrono::duration<double> now() {
    return std::chrono::steady_clock::now().time_since_epoch();
  }

 private:
  friend class Watch;
  friend class Timer;
  struct State;

  std::unique_ptr<State> state_;
};

// Waits on a descriptor that someone else owns. Each callback runs once.
class Watch {
 public:
  Watch(EventLoop& loop, int fd);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void when_readable(Callback callback);
  void when_writable(Callback callback);

 private:
  struct State;

  std::shared_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);

  // Replaces what it was set to.
  void set(std::chrono::duration<double> delay, Callback callback);
  void cancel();
  [[nodiscard]] bool is_set() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

// The text of an exception; empty for none.
std::string what_of(const std::exception_ptr& error);

}  // namespace gpuherd
