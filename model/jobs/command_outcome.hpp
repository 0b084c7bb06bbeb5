// What a keeper's account of an attempt means for its job.
#pragma once

#include <optional>
#include <string>

#include "gpuherd/model/jobs/report.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

namespace gpuherd {

// How the reason of such a failure begins.
inline constexpr const char* kRanOutOfMemory = "ran out of GPU memory: ";

struct Verdict {
  JobState state = JobState::lost;
  std::string reason;
  bool ran_out_of_memory = false;  // on its GPU
};

bool tells_of_full_gpu(std::string_view text);

// Also notes the exit status and the time in `report`. Without an outcome, the job is lost.
Verdict judge_attempt(const std::optional<CommandEnded>& outcome, JobReport& report);

}  // namespace gpuherd
