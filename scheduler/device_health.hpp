#pragma once

#include <map>
#include <string>

#include "gpuherd/model/scheduling/allocation.hpp"

namespace gpuherd {

// How a device's jobs have fared since its last success. HealthTracker keeps it.
struct DeviceHealth {
  enum class Verdict : std::uint8_t { healthy, suspect, unhealthy };
  struct Failure {
    AllocationId allocation;  // a user's retry of the job has another
    std::uint32_t attempts = 0;
    bool is_probe = false;  // the job has been queued again, to see how it fares elsewhere
  };

  Verdict verdict = Verdict::healthy;
  std::string reason;
  bool is_closed = false;  // while it rests, and while its trial job runs
  Time closed_until = Time::max();
  std::uint32_t rests = 0;
  AllocationId trial;  // the first job that has started since its latest failure

  // Its streak: the jobs that have failed on it in a row, and were in the queue together.
  std::map<JobId, Failure> failures;
  Time queued_since{};           // when the first of them was submitted
  std::uint64_t submission = 0;  // of the latest
  AllocationId latest_failure;
  std::uint32_t failed_attempts = 0;  // in a row, whether in the streak or before it
  Time failed_at = Time::min();
  Seconds shortest_failure = Seconds::max();
  Seconds longest_failure{};
  Time suspected_at{};
  std::uint32_t successes_elsewhere = 0;  // of that submission's jobs, since it became suspect
  bool has_failed_last = false;           // no job has succeeded anywhere since its latest failure

  Time worked_at = Time::min();

  [[nodiscard]] bool has_failed() const { return latest_failure != AllocationId{}; }
};

}  // namespace gpuherd
