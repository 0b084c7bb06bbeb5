// JobQueue: jobs that wait for other jobs from inside, and which of those waits could never end.
#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {
namespace {

std::optional<JobId> first_among(const std::set<JobId>& jobs, const JobRanges& ranges) {
  for (const JobRange& range : ranges) {
    const auto next = jobs.lower_bound(range.first);
    if (next != jobs.end() && range.contains(*next)) return *next;
  }
  return std::nullopt;
}

}  // namespace

void JobQueue::handle(WaitChanged& event) {
  const std::uint64_t client = event.client;
  waits_.erase(client);
  if (!event.jobs.empty()) waits_.emplace(client, std::move(event));
}

std::string JobQueue::why_endless(JobId caller, const JobRanges& jobs) const {
  const std::optional<JobId> stuck = first_among(stuck_behind(caller), jobs);
  if (!stuck) return "";
  if (stuck == caller) return fmt::format("job {} would wait for itself for ever", caller.value);
  const Phase phase = find(*stuck)->phase;
  return fmt::format("job {} would wait for ever: job {} {}", caller.value, stuck->value,
                     phase == Phase::blocked || phase == Phase::throttled || phase == Phase::running
                         ? "cannot end before it does"
                         : "needs what it holds, alone or with other jobs that wait. Give a job "
                           "that drives others --gpus 0");
}

JobRanges JobQueue::awaitable_by(JobId caller) const {
  const std::set<JobId> stuck = stuck_behind(caller);
  std::vector<JobId> awaitable;
  for (const auto& [id, work] : stored_) {
    const Job& job = jobs_.at(work);
    if (stuck.contains(id)
            ? job.phase == Phase::ready && job.terms.depth > find(caller)->terms.depth
            : id != caller)
      awaitable.push_back(id);
  }
  return to_ranges(awaitable);
}

std::set<JobId> JobQueue::waiters() const {
  std::set<JobId> callers;
  for (const auto& [client, wait] : waits_) callers.insert(wait.caller);
  return callers;
}

std::set<WorkId> JobQueue::work_of(const std::set<JobId>& jobs) const {
  std::set<WorkId> work;
  for (const JobId job : jobs) work.insert(work_of(job));
  return work;
}

std::set<JobId> JobQueue::stuck_behind(JobId caller) const {
  const auto goes_on = [&](JobId id) {
    const Job* job = find(id);
    return job != nullptr && job->phase == Phase::running && !job->status.cancelled;
  };
  if (!goes_on(caller)) return {};

  // Waiters can keep a job out together that none of them does alone. So all are taken to be stuck,
  // and then those are let go that wait for nothing that is.
  std::set<JobId> holders = waiters();
  std::erase_if(holders, std::not_fn(goes_on));
  holders.insert(caller);
  while (true) {
    std::set<JobId> stuck = holders;
    const CommandScheduler::Room room = placement_.commands().room_beside(work_of(holders));
    const auto admitted = Overloaded{[&](const auto& request) { return room.admits(request); },
                                     [](const NodeRequest& /*request*/) { return true; }};
    for (const auto& [work, job] : jobs_) {
      const bool has_its_place = job.phase == Phase::running && job.command() != nullptr;
      if (job.is_stored() && !has_its_place && !job.status.cancelled &&
          !std::visit(admitted, job.terms.needs))
        stuck.insert(job.id);
    }
    for (const auto& [last, sweep] : sweeps_) {
      const auto inside =
          std::distance(holders.lower_bound(sweep.jobs.first), holders.upper_bound(last));
      if (std::cmp_less(inside, sweep.max_running)) continue;
      for (const auto& [rank, work] : sweep.throttled) stuck.insert(job_of(work));
    }
    dependencies_.add_followers(stuck, [this](WorkId work) { return job_of(work); });
    std::set<JobId> still_held{caller};
    for (const auto& [client, wait] : waits_) {
      if (holders.contains(wait.caller) && first_among(stuck, wait.jobs))
        still_held.insert(wait.caller);
    }
    if (std::exchange(holders, still_held) == still_held) return stuck;
  }
}

}  // namespace gpuherd
