// Requests that may touch a million jobs are coroutines, and pause so that others get their turns.
#pragma once

#include <coroutine>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <utility>

namespace gpuherd {

struct SlicedPromise {
  std::function<bool()> advance_inner;  // of the Sliced that it awaits
  std::exception_ptr error;

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them on objects
  std::suspend_always initial_suspend() { return {}; }
  std::suspend_always final_suspend() noexcept { return {}; }
  // NOLINTEND(readability-convert-member-functions-to-static)
  void unhandled_exception() { error = std::current_exception(); }
};

template <class Value>
struct SlicedResult : SlicedPromise {
  std::optional<Value> value;
  void return_value(Value result) { value = std::move(result); }
};

template <>
struct SlicedResult<void> : SlicedPromise {
  void return_void() {}
};

// Does nothing until it is advanced or awaited.
template <class Value = void>
class [[nodiscard]] Sliced {
 public:
  struct promise_type : SlicedResult<Value> {  // NOLINT(readability-identifier-naming)
    Sliced get_return_object() { return Sliced(Handle::from_promise(*this)); }
  };

  Sliced(Sliced&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Sliced& operator=(Sliced&&) = delete;
  ~Sliced() {
    if (handle_) handle_.destroy();
  }

  // Runs up to the next pause. Whether it has ended.
  bool advance() {
    std::function<bool()>& advance_inner = handle_.promise().advance_inner;
    if (advance_inner && !advance_inner()) return false;
    advance_inner = nullptr;
    handle_.resume();
    return handle_.done();
  }

  // Once it has ended. Throws what it threw.
  Value take() {
    if (handle_.promise().error) std::rethrow_exception(handle_.promise().error);
    if constexpr (!std::is_void_v<Value>) return std::move(handle_.promise().value.value());
  }

  bool await_ready() { return advance(); }
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> outer) {
    outer.promise().advance_inner = [this] { return advance(); };
  }
  Value await_resume() { return take(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Sliced(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// The requests that are under way, and how much the one that is running may still do in this turn.
class Slices {
 public:
  struct Pause : std::suspend_always {
    bool is_due = true;
    [[nodiscard]] bool await_ready() const { return !is_due; }
  };

  explicit Slices(std::size_t size) : size_(size) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  // To be awaited before work on that many jobs.
  Pause step(std::size_t jobs = 1) {
    const bool is_due = done_ >= size_;
    done_ += jobs;
    return {{}, is_due};
  }
  // Differs after every pause, in which anything may have happened.
  [[nodiscard]] std::uint64_t number() const { return number_; }

  // The first slice runs at once. `done` gets the work when it has ended.
  template <class Value, class Done>
  void run(Sliced<Value> work, const Done& done) {
    const auto advance = [owned = std::make_shared<Sliced<Value>>(std::move(work)), done] {
      return owned->advance() && (done(*owned), true);
    };
    if (!run_slice(advance)) under_way_.emplace_back(advance);
  }
  // One more slice of each.
  void advance() {
    under_way_.remove_if([this](const std::function<bool()>& work) { return run_slice(work); });
  }
  [[nodiscard]] bool is_idle() const { return under_way_.empty(); }

 private:
  template <class Advance>
  bool run_slice(const Advance& work) {
    done_ = 0;
    ++number_;
    return work();
  }

  std::size_t size_;
  std::size_t done_ = 0;
  std::uint64_t number_ = 0;
  std::list<std::function<bool()>> under_way_;
};

}  // namespace gpuherd
