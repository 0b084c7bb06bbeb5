#include "gpuherd/dispatcher/queue/outlook.hpp"

#include "gpuherd/scheduler/explain.hpp"
#include "gpuherd/scheduler/forecast.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostForecast = 200;

Forecast::Limit limit_of(const JobQueue& queue, JobId job) {
  const SweepLimits::Sweep* sweep = queue.waiting().sweeps().sweep_of(job);
  return sweep != nullptr ? Forecast::Limit{sweep->jobs.last, sweep->max_running}
                          : Forecast::Limit{};
}

}  // namespace

std::string why_waiting(const JobQueue& queue, JobId id) {
  const QueuedJob* job = queue.jobs().find(id);
  const Scheduler& scheduler = queue.scheduler();
  if (job == nullptr) return "";
  if (!scheduler.hold().empty()) return scheduler.hold();
  if (job->is<phase::Suspending>()) return "is being suspended";
  if (const auto* suspended = std::get_if<phase::Suspended>(&job->phase))
    return job->status.held ? "suspended until `gpuherd release`"
                            : "suspended, and " +
                                  explain(scheduler, job->work, job->rank(), *suspended->way_back);
  if (scheduler.find(job->work) != nullptr) return "";
  if (!job->has_started() && !job->is<phase::Pending>()) return queue.waiting().explain(*job);
  return explain(scheduler, job->work, job->rank(), job->terms.request);
}

std::vector<JobId> next_in_line(const JobQueue& queue) {
  std::map<Rank, WorkId> line;
  for (const auto& [last, sweep] : queue.waiting().sweeps().all()) {
    for (const auto& entry : sweep.throttled) {
      if (line.size() == kMostForecast && line.rbegin()->first < entry.first) break;
      line.insert(entry);
      if (line.size() > kMostForecast) line.erase(std::prev(line.end()));
    }
  }
  // These count apart, since they may all start before the second of a throttled sweep.
  for (const WorkId work : queue.scheduler().first_in_line(kMostForecast)) {
    const QueuedJob* job = queue.jobs().find(work);
    if (job != nullptr && !job->has_started()) line.emplace(job->rank(), work);
  }
  std::vector<JobId> next;
  next.reserve(line.size());
  for (const auto& [rank, work] : line) next.push_back(queue.jobs().find(work)->id);
  return next;
}

Turns forecast_turns(const JobQueue& queue, const UsualTime& usual_time,
                     std::int64_t microseconds) {
  const Scheduler& scheduler = queue.scheduler();
  Forecast forecast(scheduler);
  for (const JobId id : queue.jobs().running()) {
    const QueuedJob& job = *queue.jobs().find(id);
    const Seconds usual = usual_time(id).value_or(Forecast::kUnknown);
    const Seconds so_far = std::chrono::microseconds(microseconds - job.attempt->started_at);
    // A job that is long overdue is not like the others after all.
    forecast.add_running(job.work, limit_of(queue, id),
                         so_far > (2 * usual) + Seconds(5) ? Forecast::kUnknown
                                                           : std::max(usual - so_far, Seconds()));
  }
  std::multimap<Seconds, JobId> starts;
  for (const JobId id : next_in_line(queue)) {
    const Seconds duration = usual_time(id).value_or(Forecast::kUnknown);
    if (const auto start = forecast.add_waiting(queue.jobs().find(id)->terms.request,
                                                limit_of(queue, id), duration))
      starts.emplace(*start, id);
  }
  const bool is_alone = std::ranges::all_of(
      scheduler.nodes(), [](const auto& node) { return node.second.grants().news().is_alone; });
  Turns turns;
  for (const auto& [start, id] : starts) {
    const bool is_known = start > Seconds() && start < Forecast::kUnknown / 2 &&
                          !scheduler.is_paused() && is_alone &&
                          !queue.jobs().find(id)->terms.request.task;
    const auto place = static_cast<std::uint32_t>(turns.size() + 1);
    turns[id] = {place,
                 is_known ? microseconds + static_cast<std::int64_t>(start.count() * 1e6) : 0};
  }
  return turns;
}

}  // namespace gpuherd
