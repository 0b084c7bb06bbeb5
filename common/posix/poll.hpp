#pragma once

#include <poll.h>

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

}  // namespace gpuherd
