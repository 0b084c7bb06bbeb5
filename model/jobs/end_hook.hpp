#pragma once

// Starts the `on_end` of a job or a sweep.

#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/model/jobs/job_details.hpp"

namespace gpuherd {

inline constexpr std::size_t kMostHooksAtOnce = 64;

inline constexpr int kEndHookTimedOut = 124;

struct EndHookCall {
  EndHook hook;
  JobRange jobs;
  std::string name;
  Tally tally;
  std::optional<JobReport> only_job;
  std::string log;
  std::uint64_t most_log_bytes = 0;
  // The process makes this file first, and does nothing if it is there already. So it can
  // be started again by whoever does not know whether it was.
  std::string marker;

  // It touches the user's folder only once it is a process of its own. May throw a Shortage.
  [[nodiscard]] Process start(const Submitter& submitter) const;
};

// A warning for its job; empty if it went well. Removes a log that has stayed empty.
std::string judge_end_hook(int wait_status, const std::string& log);

}  // namespace gpuherd
