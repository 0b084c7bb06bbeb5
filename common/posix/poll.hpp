#pragma once

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <span>

namespace gpuherd {

// Whether any of `events` has happened by the deadline.
inline bool poll_until(std::span<pollfd> events, std::chrono::steady_clock::time_point deadline) {
  while (true) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    const int ready = poll(events.data(), events.size(),
                           static_cast<int>(std::clamp<long>(left.count(), 0, INT32_MAX)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

// To wake a thread takes longer than a small job. So whoever waits for one, or for the next, stays
// awake for a moment. Once an answer is late, others get the core, and `gives_up` is asked too.
template <class IsReady, class GivesUp>
void spin_until(IsReady is_ready, GivesUp gives_up) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kLate{30};
  constexpr std::chrono::microseconds kMoment{200};
  for (const Clock::time_point start = Clock::now(); !is_ready();) {
    const Clock::duration spent = Clock::now() - start;
    if (spent < kLate) continue;
    if (spent > kMoment || gives_up()) return;
    sched_yield();
  }
}

// For answers that often come within microseconds, where to wake a sleeping core would take longer
// than the work. While that has been so, it stays awake for a moment, and lets others have the
// core.
class EagerPoll {
 public:
  bool until(std::span<pollfd> events, std::chrono::steady_clock::time_point deadline) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kMoment{300};
    const Clock::time_point start = Clock::now();
    while (was_quick_ && Clock::now() < start + kMoment) {
      if (poll(events.data(), events.size(), 0) > 0) return true;
      sched_yield();
    }
    const bool happened = poll_until(events, deadline);
    was_quick_ = happened && Clock::now() < start + (2 * kMoment);
    return happened;
  }

 private:
  bool was_quick_ = false;
};

}  // namespace gpuherd
