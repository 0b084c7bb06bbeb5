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
