// Why jobs wait, and for how long.
#pragma once

#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

// Empty for a job that is under way.
std::string why_waiting(const JobQueue& queue, JobId id);

// The jobs that `forecast_turns` covers.
std::vector<JobId> next_in_line(const JobQueue& queue);

struct Turn {
  std::uint32_t place = 0;
  std::int64_t expected_start = 0;  // 0 if that is not known
};
using Turns = std::map<JobId, Turn>;

// How long jobs like this one have taken, if any have run.
using UsualTime = std::function<std::optional<Seconds>(JobId)>;
Turns forecast_turns(const JobQueue& queue, const UsualTime& usual_time, std::int64_t microseconds);

}  // namespace gpuherd
