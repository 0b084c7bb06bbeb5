#include "gpuherd/model/jobs/ranges.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

std::string format_range(JobRange jobs) {
  return jobs.size() == 1 ? std::to_string(jobs.first.value)
                          : fmt::format("{}-{}", jobs.first.value, jobs.last.value);
}

std::optional<JobRange> parse_range(const std::string& text) {
  const std::vector<std::string> ends = split(text, '-');
  const auto first = parse_digits(ends.front());
  const auto last = parse_digits(ends.back());
  if (ends.size() > 2 || !first || !last) return std::nullopt;
  return JobRange{{*first}, {*last}};
}

JobRanges merge_ranges(JobRanges ranges) {
  std::ranges::sort(ranges);
  JobRanges merged;
  for (const JobRange& range : ranges) {
    if (!merged.empty() && range.first.value <= merged.back().last.value + 1) {
      merged.back().last = std::max(merged.back().last, range.last);
    } else {
      merged.push_back(range);
    }
  }
  return merged;
}

JobRanges to_ranges(const std::vector<JobId>& jobs) {
  JobRanges ranges(jobs.size());
  std::ranges::transform(jobs, ranges.begin(), [](JobId job) { return JobRange{job, job}; });
  return merge_ranges(std::move(ranges));
}

std::uint64_t count_jobs(const JobRanges& ranges) {
  std::uint64_t count = 0;
  for (const JobRange& range : ranges) count += range.size();
  return count;
}

bool any_contains(const JobRanges& ranges, JobId job) {
  const auto range = std::ranges::lower_bound(ranges, job, {}, &JobRange::last);
  return range != ranges.end() && range->contains(job);
}

JobRanges without(const JobRanges& ranges, const JobRanges& holes) {
  JobRanges left;
  for (JobRange range : ranges) {
    for (auto hole = std::ranges::lower_bound(holes, range.first, {}, &JobRange::last);
         hole != holes.end() && hole->first <= range.last; ++hole) {
      if (range.first < hole->first) left.push_back({range.first, {hole->first.value - 1}});
      range.first = {hole->last.value + 1};
    }
    if (range.first <= range.last) left.push_back(range);
  }
  return left;
}

}  // namespace gpuherd
