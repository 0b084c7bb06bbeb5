#include "gpuherd/dispatcher/queue/nested_waits.hpp"

#include <fmt/core.h>

#include "gpuherd/scheduler/explain.hpp"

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

void NestedWaits::handle(WaitChanged& event) {
  const std::uint64_t client = event.client;
  waits_.erase(client);
  if (!event.jobs.empty()) waits_.emplace(client, std::move(event));
  scheduler_.set_waiters(allocations_of(callers()));
}

std::string NestedWaits::why_endless(JobId caller, const JobRanges& jobs) const {
  const std::optional<JobId> stuck = first_among(stuck_behind(caller), jobs);
  if (!stuck) return "";
  if (stuck == caller) return fmt::format("job {} would wait for itself for ever", caller.value);
  const QueuedJob& job = *jobs_.find(*stuck);
  return fmt::format("job {} would wait for ever: job {} {}", caller.value, stuck->value,
                     job.is<phase::Blocked, phase::Throttled>() || job.has_started()
                         ? "cannot end before it does"
                         : "needs what it holds, alone or with other jobs that wait. Give a job "
                           "that drives others --gpus 0");
}

JobRanges NestedWaits::awaitable_by(JobId caller) const {
  const std::set<JobId> stuck = stuck_behind(caller);
  std::vector<JobId> awaitable;
  for (const auto& [work, job] : jobs_.all()) {
    if (stuck.contains(job.id)
            ? job.is<phase::Pending>() && job.terms.depth > jobs_.find(caller)->terms.depth
            : job.id != caller)
      awaitable.push_back(job.id);
  }
  return to_ranges(awaitable);
}

std::set<JobId> NestedWaits::callers() const {
  std::set<JobId> callers;
  for (const auto& [client, wait] : waits_) callers.insert(wait.caller);
  return callers;
}

std::set<AllocationId> NestedWaits::allocations_of(const std::set<JobId>& jobs) const {
  std::set<AllocationId> allocations;
  for (const JobId id : jobs) {
    if (const QueuedJob* job = jobs_.find(id)) allocations.insert(job->work);
  }
  return allocations;
}

std::set<JobId> NestedWaits::kept_out_by(const std::set<JobId>& holders) const {
  std::set<JobId> stuck = holders;
  const std::set<AllocationId> lasting = allocations_of(holders);
  // The jobs of a sweep have equal requests, and matching one takes long.
  std::map<ResourceRequest, std::map<std::pair<Claim, Resources>, bool>, WaitingRequests::ByLine>
      known;
  const auto fits = [&](const ResourceRequest& request) {
    if (request.task) return fits_beside(scheduler_, request, lasting);
    const auto [answer, is_new] = known[request].try_emplace({request.memory, request.host});
    if (is_new) answer->second = fits_beside(scheduler_, request, lasting);
    return answer->second;
  };
  for (const auto& [work, job] : jobs_.all()) {
    const auto* suspended = std::get_if<phase::Suspended>(&job.phase);
    if ((suspended != nullptr || scheduler_.find(work) == nullptr) && !job.status.cancelled &&
        !fits(suspended != nullptr ? *suspended->way_back : job.terms.request))
      stuck.insert(job.id);
  }
  const auto job_of = [this](WorkId work) {
    return jobs_.find(work) != nullptr ? jobs_.find(work)->id : JobId{};
  };
  for (const auto& [last, sweep] : waiting_.sweeps().all()) {
    const auto inside =
        std::distance(holders.lower_bound(sweep.jobs.first), holders.upper_bound(last));
    if (std::cmp_less(inside, sweep.max_running)) continue;
    for (const auto& [rank, work] : sweep.throttled) stuck.insert(job_of(work));
  }
  waiting_.dependencies().add_followers(stuck, job_of);
  return stuck;
}

std::set<JobId> NestedWaits::stuck_behind(JobId caller) const {
  const auto goes_on = [&](JobId id) {
    const QueuedJob* job = jobs_.find(id);
    return job != nullptr && job->has_started() && !job->status.cancelled;
  };
  if (!goes_on(caller)) return {};
  // Waiters can keep a job out together that none of them does alone. So all are taken to be stuck,
  // and then those are let go that wait for nothing that is.
  std::set<JobId> holders = callers();
  std::erase_if(holders, std::not_fn(goes_on));
  holders.insert(caller);
  while (true) {
    std::set<JobId> stuck = kept_out_by(holders);
    std::set<JobId> still_held{caller};
    for (const auto& [client, wait] : waits_) {
      if (holders.contains(wait.caller) && first_among(stuck, wait.jobs))
        still_held.insert(wait.caller);
    }
    if (still_held == holders) return stuck;
    holders = std::move(still_held);
  }
}

}  // namespace gpuherd
