// Scheduler: jobs that wait for other jobs from inside, and which of those waits could never end.
#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/dispatcher/scheduler/scheduler.hpp"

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

Scheduler::WaitId Scheduler::begin_wait(JobId caller, const JobRanges& jobs) {
  if (const std::optional<JobId> stuck = first_among(stuck_behind(caller), jobs)) {
    if (stuck == caller) fail("job {} would wait for itself for ever", caller.value);
    const Job::Phase phase = jobs_.at(*stuck).phase;
    const std::string start =
        fmt::format("job {} would wait for ever: job {}", caller.value, stuck->value);
    if (phase == Job::Phase::blocked || phase == Job::Phase::running)
      fail("{} cannot end before it does", start);
    fail(
        "{} needs what it holds, alone or with other jobs that wait. Give a job that drives others "
        "--gpus 0",
        start);
  }
  waits_[++last_wait_] = {caller, jobs};
  return last_wait_;
}

void Scheduler::keep_those_to_wait_for(JobId caller, std::vector<JobId>& jobs) const {
  const std::set<JobId> stuck = stuck_behind(caller);
  std::erase_if(jobs, [&](JobId id) {
    if (!stuck.contains(id)) return id == caller;
    const Job& job = jobs_.at(id);
    return job.phase != Job::Phase::ready || job.request.depth <= jobs_.at(caller).request.depth;
  });
}

std::set<JobId> Scheduler::waiters() const {
  std::set<JobId> callers;
  for (const auto& [id, wait] : waits_) callers.insert(wait.caller);
  return callers;
}

std::set<JobId> Scheduler::stuck_behind(JobId caller) const {
  const auto goes_on = [&](JobId id) {
    const auto job = jobs_.find(id);
    return job != jobs_.end() && job->second.phase == Job::Phase::running && !job->second.cancelled;
  };
  if (!goes_on(caller)) return {};

  // Waiters can keep a job out together that none of them does alone. So all are taken to be stuck,
  // and then those are let go that wait for nothing that is.
  std::set<JobId> holders = waiters();
  std::erase_if(holders, std::not_fn(goes_on));
  while (true) {
    holders.insert(caller);
    std::set<JobId> stuck = holders;
    const CommandScheduler::Room room = commands_.room_beside(holders);
    for (const auto& [id, job] : jobs_) {
      const bool has_its_place = job.phase == Job::Phase::running &&
                                 std::holds_alternative<CommandRequest>(job.request.work);
      const auto admitted = [&](const auto& request) { return room.admits(request); };
      if (!has_its_place && !job.cancelled && !std::visit(admitted, job.request.work))
        stuck.insert(id);
    }
    dependencies_.add_followers(stuck);
    std::set<JobId> still_held{caller};
    for (const auto& [id, wait] : waits_) {
      if (holders.contains(wait.caller) && first_among(stuck, wait.jobs))
        still_held.insert(wait.caller);
    }
    if (std::exchange(holders, still_held) == still_held) return stuck;
  }
}

}  // namespace gpuherd
