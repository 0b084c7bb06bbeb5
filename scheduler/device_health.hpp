#pragma once

#include <map>
#include <string>

#include "gpuherd/model/scheduling/allocation.hpp"

namespace gpuherd {

// How a device's jobs have fared since its last success. HealthTracker keeps it.
struct DeviceHealth {
  enum class Verdict : std::uint8_t { healthy, suspect, unhealthy };

  // The jobs that have failed on it in a row, and were in the queue together.
  struct Streak {
    std::uint32_t jobs = 0;
    std::map<AllocationId, std::uint32_t> attempts;  // of those that are still unfinished
    Time queued_since{};                             // when the first was submitted
    Seconds shortest = Seconds::max();
    Seconds longest{};
    bool is_in_doubt = false;
    Time doubt_until = Time::max();
    AllocationId witness;  // the one that is to run on another device
  };

  Verdict verdict = Verdict::healthy;
  std::string reason;
  Streak streak;
  std::uint32_t false_alarms = 0;
  Time condemned_at{};

  bool is_closed = false;  // while it rests, and while its trial runs
  Time closed_until = Time::max();
  std::uint32_t rests = 0;
  AllocationId trial;  // the first job that has started since its latest failure

  AllocationId latest_failure;
  std::uint32_t failed_attempts = 0;  // in a row, whether in the streak or before it
  Time failed_at = Time::min();
  Time worked_at = Time::min();

  [[nodiscard]] bool has_failed() const { return latest_failure != AllocationId{}; }
};

}  // namespace gpuherd
