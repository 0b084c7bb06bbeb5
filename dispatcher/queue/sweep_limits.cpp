#include "gpuherd/dispatcher/queue/sweep_limits.hpp"

#include <ranges>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

const SweepLimits::Sweep* SweepLimits::sweep_of(JobId job) const {
  const auto sweep = sweeps_.lower_bound(job);
  return sweep != sweeps_.end() && sweep->second.jobs.contains(job) ? &sweep->second : nullptr;
}

SweepLimits::Sweep* SweepLimits::find(JobId job) {
  return sweep_of(job) != nullptr ? &sweeps_.lower_bound(job)->second : nullptr;
}

JobRanges SweepLimits::that_count() const {
  JobRanges ranges;
  for (const auto& [last, sweep] : sweeps_) {
    if (sweep.jobs.size() > 1 && (sweep.has_on_end || sweep.max_failures > 0))
      ranges.push_back(sweep.jobs);
  }
  return ranges;
}

std::vector<QueuedJob*> SweepLimits::change(const SweepChanged& event) {
  const JobRanges unfinished = dependencies_.unfinished("").within({event.jobs});
  if (unfinished.empty()) return {};
  Sweep& sweep = sweeps_[event.jobs.last];
  const bool has_new_limit = sweep.max_running != event.max_running;
  static_cast<SweepChanged&>(sweep) = event;
  if (event.has_new_max_failures) check_failures(sweep);
  if (!has_new_limit) return {};
  sweep.let_through.clear();
  std::vector<QueuedJob*> pending;
  for (const JobRange& range : sweep.max_running > 0 ? unfinished : JobRanges()) {
    for (JobId id = range.first; id <= range.last; ++id) {
      QueuedJob& job = *jobs_.find(id);
      if (job.has_started()) sweep.let_through.emplace(job.rank(), job.work);
      if (!job.is<phase::Pending>()) continue;
      sweep.throttled.emplace(job.rank(), job.work);
      pending.push_back(&job);
    }
  }
  return pending;
}

QueuedJob* SweepLimits::let_through(QueuedJob& job) {
  Sweep* sweep = find(job.id);
  if (sweep == nullptr || sweep->max_running == 0) return nullptr;
  std::map<Rank, WorkId>& through = sweep->let_through;
  if (!through.emplace(job.rank(), job.work).second || through.size() <= sweep->max_running)
    return nullptr;
  const auto last = std::ranges::find_if(std::views::reverse(through), [&](const auto& entry) {
    return !jobs_.find(entry.second)->has_started();
  });
  QueuedJob* throttled = jobs_.find(last->second);
  sweep->throttled.insert(through.extract(throttled->rank()));
  return throttled;
}

void SweepLimits::remove(const QueuedJob& job) {
  Sweep* sweep = find(job.id);
  if (sweep == nullptr) return;
  sweep->throttled.erase(job.rank());
  sweep->let_through.erase(job.rank());
}

QueuedJob* SweepLimits::take_unthrottled(JobId sibling) {
  Sweep* sweep = find(sibling);
  if (sweep == nullptr || sweep->throttled.empty()) return nullptr;
  if (sweep->max_running > 0 && sweep->let_through.size() >= sweep->max_running) return nullptr;
  return jobs_.find(sweep->throttled.extract(sweep->throttled.begin()).mapped());
}

JobId SweepLimits::note_end(JobId job, JobState state) {
  Sweep* sweep = find(job);
  if (sweep == nullptr) return {};
  if (!dependencies_.unfinished("").last_within(sweep->jobs)) {
    const JobId due = sweep->has_on_end ? sweep->jobs.first : JobId{};
    sweeps_.erase(sweeps_.lower_bound(job));
    return due;
  }
  if (state == JobState::failed || state == JobState::lost) {
    ++sweep->failures;
    check_failures(*sweep);
  }
  return {};
}

void SweepLimits::check_failures(const Sweep& sweep) {
  if (sweep.max_failures > 0 && sweep.failures >= sweep.max_failures) failed_.push_back(sweep);
}

// It goes from the last job, so that those that wait for earlier ones are cancelled and not
// skipped.
std::optional<SweepLimits::Doomed> SweepLimits::take_doomed() {
  for (; !failed_.empty(); failed_.pop_back()) {
    SweepChanged& sweep = failed_.back();
    const std::optional<JobId> job = sweep.jobs.first <= sweep.jobs.last
                                         ? dependencies_.unfinished("").last_within(sweep.jobs)
                                         : std::nullopt;
    if (!job) continue;
    sweep.jobs.last = {job->value - 1};
    return Doomed{*job, fmt::format("its sweep has had {}, and \"max_failures\" is {}",
                                    counted(sweep.failures, "failure"), sweep.max_failures)};
  }
  return std::nullopt;
}

}  // namespace gpuherd
