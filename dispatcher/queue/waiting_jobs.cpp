// JobQueue: jobs that have not started. Changes to them, why they wait, and for how long.
#include <algorithm>

#include <fmt/format.h>

#include "gpuherd/dispatcher/placement/forecast.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostForecast = 200;

Seconds from_microseconds(std::int64_t count) {
  return std::chrono::microseconds(count);
}

}  // namespace

bool JobQueue::is_waiting(JobId job) const {
  const Job* found = find(job);
  return found != nullptr && found->phase != Phase::running;
}

void JobQueue::withdraw(Job& job) {
  if (job.phase == Phase::ready)
    placement_.withdraw(job.work, job.rank(), job.terms.needs, now_.steady);
  job.phase = Phase::admitted;
  leave_throttle(job);
  path_turns_.remove(job.rank_for_paths());
}

void JobQueue::handle(Updated& event) {
  if (!is_waiting(event.job)) return;
  Job& job = jobs_.at(work_of(event.job));
  withdraw(job);
  job.gates.clear();
  unplaceable_.erase(job.work);
  job.terms = std::move(event.terms);
  highest_priority_ = std::max(highest_priority_, job.terms.priority);
  if (!event.renews_retries) return;
  job.status.last_attempt = job.status.attempts + job.terms.retries + 1;
  note(job);
}

void JobQueue::handle(const HeldByUser& event) {
  if (!is_waiting(event.job) && (event.held || !is_held(event.job))) return;
  Job& job = jobs_.at(work_of(event.job));
  if (std::exchange(job.status.held, event.held) == event.held) return;
  note(job);
  if (job.phase == Phase::running) return update_way_back(job);
  if (job.phase == Phase::admitted || job.phase == Phase::blocked) return;
  withdraw(job);
  make_ready(job);
}

std::string JobQueue::why_waiting(JobId id) const {
  const Job* job = find(id);
  if (job == nullptr) return "";
  if (!hold(HoldChanged::Cause::store).empty()) return hold(HoldChanged::Cause::store);
  if (job->is_leaving_or_away()) return why_suspended(*job);
  if (job->status.held) return "held until `gpuherd release`";
  if (job->phase == Phase::admitted) {
    const auto why = unplaceable_.find(job->work);
    if (why == unplaceable_.end())
      return job->awaits_client ? "waits for the client that runs it in the foreground"
                                : "is being queued with many others";
    return why->second + "; once that is mended, `gpuherd stop` has the next command look again";
  }
  if (job->phase == Phase::blocked) {
    const auto& [awaited, name, in_any_way] = job->gates.back()->awaited;
    const std::string jobs =
        awaited.size() == 1 ? "job" : (name.empty() ? "" : "each \"" + name + "\" among ") + "jobs";
    return fmt::format("waits for {} {}{}", jobs, format_range(awaited),
                       in_any_way ? " to end" : "");
  }
  if (job->phase == Phase::awaiting_path) {
    const auto obstacle = path_turns_.obstacle_for(job->rank_for_paths());
    if (!obstacle) return "waits for its turn";
    return fmt::format("waits for job {}, which also uses {}",
                       job_of({obstacle->job.arrival}).value, obstacle->path);
  }
  if (job->phase == Phase::throttled)
    return fmt::format("waits for others of its sweep; \"max_running\" is {}",
                       sweep_of(id)->max_running);
  const std::string& shortage = hold(HoldChanged::Cause::shortage);
  if (job->phase == Phase::ready && job->command() != nullptr && !shortage.empty())
    return "commands are on hold: " + shortage;
  if (auto why = placement_.why_team_waits(job->work)) return std::move(*why);
  return placement_.why_waiting(
      job->terms.needs, job->phase == Phase::running,
      job->command() != nullptr ? hold(HoldChanged::Cause::stale_usage) : "");
}

std::vector<JobId> JobQueue::next_in_line() const {
  std::map<Rank, WorkId> line;
  for (const auto& [last, sweep] : sweeps_) {
    for (const auto& entry : sweep.throttled) {
      if (line.size() == kMostForecast && line.rbegin()->first < entry.first) break;
      line.insert(entry);
      if (line.size() > kMostForecast) line.erase(std::prev(line.end()));
    }
  }
  // These count apart, since they may all start before the second of a throttled sweep.
  for (const WorkId work : placement_.first_in_line(kMostForecast)) {
    if (is_waiting(job_of(work))) line.emplace(jobs_.at(work).rank(), work);
  }
  std::vector<JobId> next;
  next.reserve(line.size());
  for (const auto& [rank, work] : line) next.push_back(job_of(work));
  return next;
}

std::map<JobId, JobQueue::Turn> JobQueue::forecast(const std::vector<JobId>& running,
                                                   const UsualTime& usual_time,
                                                   std::int64_t microseconds) const {
  Forecast forecast(placement_);
  const auto limit_of = [&](JobId job) {
    const Sweep* sweep = sweep_of(job);
    return sweep != nullptr ? Forecast::Limit{sweep->jobs.last, sweep->max_running}
                            : Forecast::Limit{};
  };
  for (const JobId id : running) {
    const Job* job = find(id);
    if (job == nullptr || !job->attempt) continue;
    if (is_suspended(id)) continue;
    const Seconds usual = usual_time(id).value_or(Forecast::kUnknown);
    const Seconds so_far = from_microseconds(microseconds - job->attempt->started_at);
    // One that is long overdue is not like the others after all.
    forecast.add_running(job->terms.needs, limit_of(id), indices_of(job->attempt->devices),
                         so_far > (2 * usual) + Seconds(5) ? Forecast::kUnknown
                                                           : std::max(usual - so_far, Seconds()));
  }
  std::multimap<Seconds, JobId> starts;
  for (const JobId id : next_in_line()) {
    const Seconds duration = usual_time(id).value_or(Forecast::kUnknown);
    if (const std::optional<Seconds> start =
            forecast.add_waiting(find(id)->terms.needs, limit_of(id), duration))
      starts.emplace(*start, id);
  }
  std::map<JobId, Turn> turns;
  for (const auto& [start, id] : starts) {
    const bool is_known = start > Seconds() && start < Forecast::kUnknown / 2 &&
                          !placement_.is_paused() && placement_.grants().standing().is_alone &&
                          find(id)->kernel() == nullptr;
    const auto place = static_cast<std::uint32_t>(turns.size() + 1);
    turns[id] = {place,
                 is_known ? microseconds + static_cast<std::int64_t>(start.count() * 1e6) : 0};
  }
  return turns;
}

}  // namespace gpuherd
