// Sets of jobs, as runs of ids.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/model/ids.hpp"

namespace gpuherd {

using JobRanges = std::vector<JobRange>;

// "7" or "3-9".
std::string format_range(JobRange jobs);
std::optional<JobRange> parse_range(const std::string& text);

// Sorted, with ranges that touch or overlap joined.
JobRanges merge_ranges(JobRanges ranges);
// Ids in any order, as few ranges.
JobRanges to_ranges(const std::vector<JobId>& jobs);

// For all of these, the ranges must have been merged.
std::uint64_t count_jobs(const JobRanges& ranges);
bool any_contains(const JobRanges& ranges, JobId job);
JobRanges without(const JobRanges& ranges, const JobRanges& holes);

}  // namespace gpuherd
