#include "gpuherd/common/io/event_loop.hpp"

#include <sched.h>

#include <csignal>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

namespace gpuherd {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

// Bounds a turn, so that a flood of events cannot put off the commit and the replies.
constexpr int kMostCallbacksPerTurn = 32;
constexpr std::size_t kBackgroundThreads = 4;
constexpr std::size_t kMostThreads = 256;

}  // namespace

struct EventLoop::State {
  // Whether a callback has run.
  bool poll_while_awake() {
    while (std::chrono::steady_clock::now() < awake_until) {
      if (context.poll_one() > 0) return true;
      sched_yield();
    }
    return false;
  }

  std::chrono::steady_clock::time_point awake_until;
  asio::io_context context{1};
  asio::signal_set signals{context, SIGINT, SIGTERM, SIGHUP};
  std::vector<Callback> after_turn;
  // Started at once, so that no job depends on getting a thread.
  asio::thread_pool background{kBackgroundThreads};
  std::size_t threads = kBackgroundThreads;
  std::size_t unfinished_work = 0;
  asio::steady_timer stall{context};

  // Threads that hang in one file system must not hold up the work on others.
  void add_thread_if_stalled() {
    stall.expires_after(std::chrono::seconds(1));
    stall.async_wait([this](const ErrorCode& cancelled) {
      if (cancelled || unfinished_work <= threads) return;
      try {
        for (std::size_t more = kBackgroundThreads; more > 0 && threads < kMostThreads;
             --more, ++threads)
          std::thread([this] { background.attach(); }).detach();
      } catch (const std::system_error&) {
        return;
      }
      add_thread_if_stalled();
    });
  }
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() = default;

void EventLoop::run(const Callback& end_of_turn) {
  const auto stay = asio::make_work_guard(state_->context);
  std::vector<Callback> due;
  while (!state_->context.stopped()) {
    end_of_turn();
    due.swap(state_->after_turn);
    for (const Callback& callback : due) callback();
    due.clear();
    if (!state_->poll_while_awake()) state_->context.run_one();
    for (int i = 1; i < kMostCallbacksPerTurn && state_->context.poll_one() > 0;) ++i;
  }
}

void EventLoop::stay_awake_briefly() {
  state_->awake_until = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
}

void EventLoop::stop() {
  state_->context.stop();
}

void EventLoop::post(Callback callback) {
  asio::post(state_->context, std::move(callback));
}

void EventLoop::after_turn(Callback callback) {
  state_->after_turn.push_back(std::move(callback));
}

void EventLoop::in_background(Callback work, std::function<void(const std::exception_ptr&)> done) {
  if (state_->unfinished_work++ == state_->threads) state_->add_thread_if_stalled();
  asio::post(state_->background, [this, work = std::move(work), done = std::move(done)]() mutable {
    std::exception_ptr error;
    try {
      work();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    // What the two have captured is destroyed on the loop as well.
    post([this, work = std::move(work), done = std::move(done), error = std::move(error)] {
      if (--state_->unfinished_work > state_->threads) state_->add_thread_if_stalled();
      done(error);
    });
  });
}

void EventLoop::on_termination(Callback callback) {
  state_->signals.async_wait(
      [callback = std::move(callback)](const ErrorCode& error, int /*signal*/) {
        if (!error) callback();
      });
}

struct Watch::State {
  asio::posix::stream_descriptor descriptor;

  static void wait(const std::shared_ptr<State>& state,
                   asio::posix::descriptor_base::wait_type what, Callback callback) {
    state->descriptor.async_wait(
        what,
        [alive = std::weak_ptr(state), callback = std::move(callback)](const ErrorCode& /*error*/) {
          if (!alive.expired()) callback();
        });
  }
};

Watch::Watch(EventLoop& loop, int fd)
    : state_(std::make_shared<State>(
          State{asio::posix::stream_descriptor(loop.state_->context, fd)})) {}

Watch::~Watch() {
  state_->descriptor.release();
}

void Watch::when_readable(Callback callback) {
  State::wait(state_, asio::posix::descriptor_base::wait_read, std::move(callback));
}

void Watch::when_writable(Callback callback) {
  State::wait(state_, asio::posix::descriptor_base::wait_write, std::move(callback));
}

struct Timer::State {
  asio::steady_timer timer;
  Callback callback;
  std::uint64_t setting = 0;  // tells an expiry that was overtaken from the current one
};

Timer::Timer(EventLoop& loop)
    : state_(std::make_shared<State>(State{asio::steady_timer(loop.state_->context)})) {}

void Timer::set(std::chrono::duration<double> delay, Callback callback) {
  state_->callback = std::move(callback);
  state_->timer.expires_after(std::chrono::ceil<std::chrono::microseconds>(delay));
  state_->timer.async_wait(
      [alive = std::weak_ptr(state_), setting = ++state_->setting](const ErrorCode& /*error*/) {
        const std::shared_ptr<State> state = alive.lock();
        if (state && state->setting == setting) std::exchange(state->callback, {})();
      });
}

void Timer::cancel() {
  if (!is_set()) return;
  ++state_->setting;
  state_->callback = {};
  state_->timer.cancel();
}

bool Timer::is_set() const {
  return static_cast<bool>(state_->callback);
}

std::string what_of(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return "";
  } catch (const std::exception& cause) {
    return cause.what();
  }
}

}  // namespace gpuherd
