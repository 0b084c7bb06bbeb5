#include "gpuherd/dispatcher/queue/suspensions.hpp"

namespace gpuherd {
namespace {

std::string warning_of(const std::string& refusal) {
  return "could not be suspended: " + refusal;
}

}  // namespace

void Suspensions::order_move(QueuedJob& job, bool is_to_leave) {
  job.phase = is_to_leave ? Phase(phase::Suspending{}) : Phase(phase::Running{});
  ++job.attempt->moves;
  jobs_.note(job);
  jobs_.order_once_stored(job, Move{job.attempt->moves, is_to_leave, job.attempt->cpus});
}

void Suspensions::repeat_latest_move(QueuedJob& job) {
  const AttemptRecord& attempt = *job.attempt;
  if (attempt.is_to_be_away()) job.phase = phase::Suspending{};
  if (attempt.moves > 0)
    jobs_.order_at_once(job, Move{attempt.moves, attempt.is_to_be_away(), attempt.cpus, true});
}

void Suspensions::suspend(QueuedJob& job) {
  if (job.is<phase::Running>()) order_move(job, true);
}

void Suspensions::handle(Moved& event) {
  QueuedJob* job = jobs_.find_running(event.attempt);
  if (job == nullptr || !job->is<phase::Suspending>() || job->attempt->moves != event.number)
    return;
  AttemptRecord& attempt = *job->attempt;
  std::string& refusal = refusals_[job->work];
  std::erase(attempt.warnings, warning_of(refusal));
  refusal = std::move(event.problem);
  if (refusal.empty()) {
    auto way_back = std::make_unique<ResourceRequest>(scheduler_.suspend(job->work));
    // Its card may be one whose driver has not answered this dispatcher yet.
    if (way_back->devices < attempt.devices.size()) {
      way_back->devices = static_cast<std::uint32_t>(attempt.devices.size());
      way_back->where = std::make_shared<Constraints>(Constraints{.devices = attempt.devices});
    }
    // It needs room for all that it has taken, whatever it claimed.
    if (way_back->memory)
      way_back->memory = std::max(*way_back->memory, attempt.peak_memory.value_or(0));
    job->phase = phase::Suspended{std::move(way_back)};
    attempt.cpus.clear();
    jobs_.note(*job);
    return on_hold_changed(*job);
  }
  attempt.warnings.push_back(warning_of(refusal));
  job->status.held = false;
  job->status.reason.clear();
  order_move(*job, false);
  const Allocation& allocation = *scheduler_.find(job->work);
  if (allocation.preemption == Preemption::by_priority && allocation.is_revoked)
    evict(*job, Eviction::preempted);
}

void Suspensions::on_hold_changed(QueuedJob& job) {
  set_pending(job, !job.status.held);
}

void Suspensions::set_pending(QueuedJob& job, bool is_pending) {
  auto* suspended = std::get_if<phase::Suspended>(&job.phase);
  if (suspended == nullptr || suspended->is_pending == is_pending) return;
  suspended->is_pending = is_pending;
  if (is_pending) {
    scheduler_.submit(job.work, job.rank(), *suspended->way_back);
  } else {
    scheduler_.withdraw(job.work, job.rank(), *suspended->way_back);
  }
}

void Suspensions::come_back(QueuedJob& job, const Slot& slot) {
  job.attempt->cpus = slot.cpus;
  job.attempt->claim = slot.memory;
  job.status.reason.clear();
  order_move(job, false);
}

void Suspensions::begin_to_end(QueuedJob& job) {
  set_pending(job, false);
  job.phase = phase::Ending{};
}

void Suspensions::evict(QueuedJob& job, Eviction why) {
  if (job.is<phase::Ending>()) return;
  begin_to_end(job);
  job.attempt->eviction = why;
  jobs_.note(job);
  jobs_.order_once_stored(job, StopAttempt{});
}

std::string Suspensions::why_not_suspended(const QueuedJob& job) const {
  const auto refusal = refusals_.find(job.work);
  return refusal != refusals_.end() && !job.is<phase::Suspending>() ? refusal->second : "";
}

}  // namespace gpuherd
