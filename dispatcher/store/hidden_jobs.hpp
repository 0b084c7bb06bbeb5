#pragma once

#include <map>

#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {

inline constexpr JobRange kAllJobs{{1}, {INT64_MAX}};

// The submissions that are still being stored, or were abandoned. No query shows their jobs.
struct HiddenJobs {
  std::map<JobRange, std::uint64_t> stored;  // with how many of their jobs are stored

  [[nodiscard]] JobRanges visible(const JobRanges& jobs) const {
    JobRanges holes;
    for (const auto& [ids, count] : stored) holes.push_back(ids);
    return without(jobs, holes);
  }
};

}  // namespace gpuherd
