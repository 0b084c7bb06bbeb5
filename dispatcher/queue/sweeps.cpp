// JobQueue: the limits that the jobs of a sweep have together.
#include <fmt/format.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

JobQueue::Sweep* JobQueue::sweep_of(JobId job) {
  const auto sweep = sweeps_.lower_bound(job);
  return sweep != sweeps_.end() && sweep->second.jobs.contains(job) ? &sweep->second : nullptr;
}

void JobQueue::handle(const SweepChanged& event) {
  const JobRanges unfinished = unfinished_within({event.jobs});
  if (unfinished.empty()) return;
  Sweep& sweep = sweeps_[event.jobs.last];
  const bool has_new_limit = sweep.max_running != event.max_running;
  static_cast<SweepChanged&>(sweep) = event;
  if (!has_new_limit) return;

  sweep.counted_as_running = 0;
  for (const JobRange& range : unfinished) {
    for (JobId id = range.first; id <= range.last; ++id) {
      Job& job = jobs_.at(work_of(id));
      job.counts_as_running = job.phase == Phase::running && sweep.max_running > 0;
      sweep.counted_as_running += job.counts_as_running ? 1 : 0;
      if (job.phase != Phase::ready || sweep.max_running == 0) continue;
      placement_.withdraw(job.work, job.rank(), job.terms.needs, now_.steady);
      job.phase = Phase::throttled;
      sweep.throttled.emplace(job.rank(), job.work);
    }
  }
  fill_throttle(sweep);
}

bool JobQueue::passes_throttle(Job& job) {
  Sweep* sweep = sweep_of(job.id);
  if (sweep == nullptr || sweep->max_running == 0 || job.counts_as_running) return true;
  if (sweep->counted_as_running >= sweep->max_running) {
    job.phase = Phase::throttled;
    sweep->throttled.emplace(job.rank(), job.work);
    return false;
  }
  ++sweep->counted_as_running;
  job.counts_as_running = true;
  return true;
}

void JobQueue::leave_throttle(Job& job) {
  Sweep* sweep = sweep_of(job.id);
  if (sweep == nullptr) return;
  sweep->throttled.erase(job.rank());
  if (!std::exchange(job.counts_as_running, false)) return;
  --sweep->counted_as_running;
  fill_throttle(*sweep);
}

void JobQueue::fill_throttle(Sweep& sweep) {
  while (!sweep.throttled.empty() &&
         (sweep.max_running == 0 || sweep.counted_as_running < sweep.max_running))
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
    handle(Cancelled{work_of(*job),
                     fmt::format("its sweep has had {}, and \"max_failures\" is {}",
                                 counted(sweep.failures, "failure"), sweep.max_failures)});
  }
}

}  // namespace gpuherd
