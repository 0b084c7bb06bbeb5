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
  Time queued_since{};  // when the first of them was submitted
  AllocationId latest_failure;
  Time failed_at = Time::min();
  Seconds longest_failure{};
  Time suspected_at{};
  std::uint32_t successes_elsewhere = 0;  // of jobs that have started since it became suspect
  bool has_failed_last = false;           // no job has succeeded anywhere since its latest failure

  Time worked_at = Time::min();

  [[nodiscard]] bool has_failed() const { return latest_failure != AllocationId{}; }
};

}  // namespace gpuherd
