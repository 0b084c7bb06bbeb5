#include "gpuherd/dispatcher/queue/job_set.hpp"

#include <algorithm>

namespace gpuherd {

bool JobSet::insert(JobId job) {
  auto run = runs_.lower_bound(job);
  if (run != runs_.end() && run->second <= job) return false;
  if (run == runs_.end() || run->second.value != job.value + 1)
    run = runs_.emplace_hint(run, job, job);
  const auto before = runs_.extract({job.value - 1});
  run->second = before ? before.mapped() : job;
  return true;
}

void JobSet::erase(JobId job) {
  const auto run = runs_.lower_bound(job);
  if (run == runs_.end() || job < run->second) return;
  if (run->second < job) runs_.emplace_hint(run, JobId{job.value - 1}, run->second);
  run->second = {job.value + 1};
  if (run->first == job) runs_.erase(run);
}

std::optional<JobId> JobSet::first() const {
  return empty() ? std::nullopt : std::optional(runs_.begin()->second);
}

std::optional<JobId> JobSet::last_within(JobRange range) const {
  auto run = runs_.lower_bound(range.last);
  if (run != runs_.end() && run->second <= range.last) return range.last;
  if (run == runs_.begin() || (--run)->first < range.first) return std::nullopt;
  return run->first;
}

JobRanges JobSet::within(const JobRanges& ranges) const {
  JobRanges found;
  for (const JobRange& range : ranges) {
    for (auto run = runs_.lower_bound(range.first); run != runs_.end() && run->second <= range.last;
         ++run)
      found.push_back({std::max(run->second, range.first), std::min(run->first, range.last)});
  }
  return found;
}

}  // namespace gpuherd
