// JobQueue: the limits that the jobs of a sweep have together.
#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

const JobQueue::Sweep* JobQueue::sweep_of(JobId job) const {
  const auto sweep = sweeps_.lower_bound(job);
  return sweep != sweeps_.end() && sweep->second.jobs.contains(job) ? &sweep->second : nullptr;
}

JobRanges JobQueue::sweeps_that_count() const {
  JobRanges ranges;
  for (const auto& [last, sweep] : sweeps_) {
    if (sweep.jobs.size() > 1 && (sweep.has_on_end || sweep.max_failures > 0))
      ranges.push_back(sweep.jobs);
  }
  return ranges;
}

void JobQueue::handle(const SweepChanged& event) {
  const JobRanges unfinished = unfinished_within({event.jobs});
  if (unfinished.empty()) return;
  Sweep& sweep = sweeps_[event.jobs.last];
  const bool has_new_limit = sweep.max_running != event.max_running;
  static_cast<SweepChanged&>(sweep) = event;
  if (event.has_new_max_failures && event.max_failures > 0 && event.failures >= event.max_failures)
    failed_sweeps_.push_back(event);
  if (!has_new_limit) return;
  sweep.let_through.clear();
  for (const JobRange& range : sweep.max_running > 0 ? unfinished : JobRanges()) {
    for (JobId id = range.first; id <= range.last; ++id) {
      Job& job = jobs_.at(work_of(id));
      if (job.phase == Phase::running) sweep.let_through.emplace(job.rank(), job.work);
      if (job.phase == Phase::ready) throttle(job, sweep);
    }
  }
  fill_throttle(sweep);
}

void JobQueue::throttle(Job& job, Sweep& sweep) {
  if (job.phase == Phase::ready)
    placement_.withdraw(job.work, job.rank(), job.terms.needs, now_.steady);
  job.phase = Phase::throttled;
  sweep.let_through.erase(job.rank());
  sweep.throttled.emplace(job.rank(), job.work);
}

bool JobQueue::passes_throttle(Job& job) {
  Sweep* sweep = sweep_of(job.id);
  if (sweep == nullptr || sweep->max_running == 0) return true;
  std::map<Rank, WorkId>& through = sweep->let_through;
  if (!through.emplace(job.rank(), job.work).second || through.size() <= sweep->max_running)
    return true;
  // The last in rank that has not started gives way, which may be this very job.
  const auto last = std::ranges::find_if(std::views::reverse(through), [&](const auto& entry) {
    return jobs_.at(entry.second).phase != Phase::running;
  });
  throttle(jobs_.at(last->second), *sweep);
  return job.phase != Phase::throttled;
}

void JobQueue::leave_throttle(Job& job) {
  Sweep* sweep = sweep_of(job.id);
  if (sweep == nullptr) return;
  sweep->throttled.erase(job.rank());
  if (sweep->let_through.erase(job.rank()) > 0) fill_throttle(*sweep);
}

void JobQueue::fill_throttle(Sweep& sweep) {
  while (!sweep.throttled.empty() &&
         (sweep.max_running == 0 || sweep.let_through.size() < sweep.max_running))
    make_ready(jobs_.at(sweep.throttled.extract(sweep.throttled.begin()).mapped()));
}

JobId JobQueue::note_end_in_sweep(JobId job, JobState state) {
  Sweep* sweep = sweep_of(job);
  if (sweep == nullptr) return {};
  if (!dependencies_.unfinished("").last_within(sweep->jobs)) {
    const JobId due = sweep->has_on_end ? sweep->jobs.first : JobId{};
    sweeps_.erase(sweeps_.lower_bound(job));
    return due;
  }
  const bool has_failed = state == JobState::failed || state == JobState::lost;
  if (has_failed && ++sweep->failures >= sweep->max_failures && sweep->max_failures > 0)
    failed_sweeps_.push_back(*sweep);
  return {};
}

// From the last, so that those that wait for earlier ones are cancelled and not skipped.
void JobQueue::cancel_failed_sweeps() {
  for (std::size_t done = 0; done < slice_ && !failed_sweeps_.empty(); ++done) {
    SweepChanged& sweep = failed_sweeps_.back();
    const std::optional<JobId> job = sweep.jobs.first <= sweep.jobs.last
                                         ? dependencies_.unfinished("").last_within(sweep.jobs)
                                         : std::nullopt;
    if (!job) {
      failed_sweeps_.pop_back();
      continue;
    }
    sweep.jobs.last = {job->value - 1};
    if (!is_waiting(*job)) continue;
    handle(Cancelled{work_of(*job),
                     fmt::format("its sweep has had {}, and \"max_failures\" is {}",
                                 counted(sweep.failures, "failure"), sweep.max_failures)});
  }
}

}  // namespace gpuherd
