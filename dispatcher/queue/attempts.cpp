#include "gpuherd/dispatcher/queue/attempts.hpp"

#include <fmt/core.h>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/queue/alternatives.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"
#include "gpuherd/model/scheduling/matching.hpp"
#include "gpuherd/scheduler/explain.hpp"

namespace gpuherd {
namespace {

// One for each of its hosts, which have equally many of its devices.
std::vector<Slot> slots_of(const AttemptRecord& attempt, const ResourceRequest& request,
                           const Scheduler& scheduler) {
  const std::vector<std::string> hosts = split(attempt.host, ',');
  const std::size_t each = attempt.devices.size() / hosts.size();
  std::vector<Slot> slots;
  for (auto first = attempt.devices.begin(); const std::string& host : hosts) {
    const auto node = std::ranges::find_if(scheduler.nodes(), [&](const auto& entry) {
      return entry.first == kLocalNode ? host.empty() || host == kLocalHost
                                       : host == entry.second.spec().name;
    });
    const std::vector<std::string> ids(first, first + static_cast<std::ptrdiff_t>(each));
    first += static_cast<std::ptrdiff_t>(each);
    if (node == scheduler.nodes().end()) return {};
    slots.push_back({.node = node->first,
                     .devices = devices_with_ids(node->second.spec().devices, ids),
                     .memory = request.memory,
                     .cpus = slots.empty() ? attempt.cpus : std::vector<std::uint32_t>(),
                     .host = request.host});
  }
  return slots;
}

}  // namespace

void Attempts::follow(Allocate& decision) {
  QueuedJob& job = *jobs_.find(decision.id);
  const Slot& slot = decision.slot;
  if (Allocation* allocation = scheduler_.find(job.work)) {
    if (job.has_started() || job.has_started_over)
      allocation->protected_until = jobs_.now().steady + policy_.least_run;
    allocation->has_started_over = job.has_started_over;
  }
  if (job.has_started()) return suspensions_.come_back(job, slot);

  job.phase = phase::Running{};
  job.node = slot.node;
  job.reused = decision.reused;
  job.is_witness = false;
  job.status.reason.clear();
  job.attempt =
      std::make_unique<AttemptRecord>(AttemptRecord{.number = ++job.status.attempts,
                                                    .started_at = jobs_.now().microseconds,
                                                    .boot = policy_.boot,
                                                    .cpus = slot.cpus});
  const auto note_place = [&](const Slot& part) {
    const NodeSpec& node = scheduler_.node(part.node).spec();
    for (const DeviceIndex device : part.devices)
      job.attempt->devices.push_back(node.devices[device].id);
    return part.node != kLocalNode ? node.name
                                   : std::string(decision.others.empty() ? "" : kLocalHost);
  };
  job.attempt->host = note_place(slot);
  for (const Slot& other : decision.others) job.attempt->host += "," + note_place(other);
  job.attempt->claim = slot.memory;
  job.attempt->isolation = job.isolation;
  if (job.isolation == Isolation::own_context)
    job.attempt->warnings.push_back(without_mps("an earlier attempt has failed under it"));
  jobs_.move_to(job, JobState::running);
  jobs_.order_once_stored(job, Start{.slot = std::move(decision.slot),
                                     .reused = decision.reused,
                                     .reuse_key = job.terms.request.reuse_key,
                                     .grant = decision.grant,
                                     .fresh_since = job.fresh_since,
                                     .others = std::move(decision.others),
                                     .placed_at = job.attempt->started_at,
                                     .uses_mps = job.terms.request.uses_mps});
}

void Attempts::follow(const Revoke& decision) {
  // It may have ended since the decision.
  const Allocation* allocation = scheduler_.find(decision.id);
  if (allocation == nullptr) return;
  QueuedJob* job = jobs_.find(decision.id);
  if (job == nullptr) {
    jobs_.effects().at_once.push_back(
        {.node = allocation->slot.node, .runner = allocation->runner, .order = decision});
  } else if (allocation->preemption == Preemption::by_priority) {
    suspensions_.suspend(*job);
  } else {
    jobs_.order_at_once(*job, decision);
  }
}

void Attempts::recover(QueuedJob& job) {
  const AttemptRecord& attempt = *job.attempt;
  const ResourceRequest& request = job.terms.request;
  std::vector<Slot> others = slots_of(attempt, request, scheduler_);
  // If its host is no longer known, this one finds no record of it.
  Slot slot = others.empty() ? Slot{} : std::move(others.front());
  if (!others.empty()) others.erase(others.begin());
  const std::chrono::microseconds so_far(jobs_.now().microseconds - attempt.started_at);
  job.node = slot.node;
  // Its work may by now be of a kind that this host would give to a nested scheduler.
  scheduler_.adopt(job.work, job.rank(),
                   slot.node != kLocalNode && request.task ? ResourceRequest{} : request, slot,
                   jobs_.now().steady - so_far);
  for (const Slot& other : others) scheduler_.adopt_other(job.work, request, other);
  claims_.on_recovered(job);

  job.phase = phase::Running{};
  jobs_.order_at_once(job, Recover{std::move(slot), attempt.sealed, attempt.boot != policy_.boot,
                                   std::move(others), attempt.started_at});
  if (!job.status.cancelled && attempt.eviction == Eviction::none)
    return suspensions_.repeat_latest_move(job);
  job.phase = phase::Ending{};
  jobs_.order_at_once(job, StopAttempt{});
}

void Attempts::handle(const DevicesAdded& /*event*/) {
  for (const JobId id : jobs_.running()) {
    const QueuedJob& job = *jobs_.find(id);
    const Allocation* allocation = scheduler_.find(job.work);
    if (allocation != nullptr && job.attempt->host.empty() &&
        allocation->slot.devices.size() < job.attempt->devices.size())
      scheduler_.rebook(job.work, devices_with_ids(scheduler_.node(job.node).spec().devices,
                                                   job.attempt->devices));
  }
}

void Attempts::cancel(QueuedJob& job, std::string reason) {
  suspensions_.begin_to_end(job);
  job.status.cancelled = true;
  job.status.reason = std::move(reason);
  jobs_.note(job);
  jobs_.order_at_once(job, StopAttempt{});
}

void Attempts::handle(AttemptProgressed& event) {
  QueuedJob* job = jobs_.find_running(event.attempt);
  if (job == nullptr) return;
  AttemptRecord& attempt = *job->attempt;
  attempt.rows = event.rows.value_or(attempt.rows);
  if (event.started_at != 0) attempt.started_at = event.started_at;
  if (event.peak_memory) attempt.peak_memory = event.peak_memory;
  if (event.code) attempt.code = std::move(event.code);
  std::ranges::move(event.warnings, std::back_inserter(attempt.warnings));
  if (event.footprint) claims_.on_settled(*job, *event.footprint);
  if (!event.shares.empty()) {
    attempt.shares = std::move(event.shares);
    attempt.devices.clear();
    for (const Share& share : attempt.shares) attempt.devices.push_back(share.device);
  }
  jobs_.note(*job);
}

void Attempts::handle(const SealChanged& event) {
  QueuedJob* job = jobs_.find_running(event.attempt);
  if (job == nullptr) return;
  job->attempt->sealed = event.sealed;
  jobs_.note(*job);
  jobs_.order_once_stored(*job, Recover{.sealed = event.sealed});
}

void Attempts::handle(DeviceFaulted& event) {
  scheduler_.health().on_fault(event.node, event.device, std::move(event.reason),
                               jobs_.now().steady);
  // A suspended job can come back on its own card only.
  for (const JobId id : jobs_.running()) {
    QueuedJob& job = *jobs_.find(id);
    const auto* suspended = std::get_if<phase::Suspended>(&job.phase);
    if (suspended != nullptr && suspended->is_pending && job.node == event.node &&
        job.attempt->devices ==
            std::vector{scheduler_.node(job.node).spec().devices[event.device].id} &&
        alternatives_for(scheduler_, jobs_, job, {}).are_enough)
      suspensions_.evict(job, Eviction::preempted);
  }
}

bool Attempts::follow_rulings() {
  HealthTracker::Rulings rulings = scheduler_.health().take_rulings();
  const bool has_any = !rulings.empty();
  for (; !rulings.empty(); rulings = scheduler_.health().take_rulings()) {
    for (const auto& [work, ruling] : rulings) {
      if (QueuedJob* job = jobs_.find(work)) follow(*job, ruling);
    }
  }
  return has_any;
}

void Attempts::follow(QueuedJob& job, const HealthTracker::Ruling& ruling) {
  JobStatus& status = job.status;
  const std::uint32_t before = status.last_attempt;
  if (job.is_witness) --status.last_attempt;
  status.last_attempt += ruling.refunded_attempts;
  std::set<Place> avoided = job.has_started() ? std::set<Place>() : ruling.witness_against;
  if (!avoided.empty() && !alternatives_for(scheduler_, jobs_, job, avoided).are_enough) {
    avoided.clear();
    scheduler_.health().forget(job.work);
  }
  job.is_witness = !avoided.empty() && status.attempts >= status.last_attempt;
  if (job.is_witness) ++status.last_attempt;
  if (status.last_attempt != before) jobs_.note(job);
  const bool keeps_request = ruling.keeps_off && avoided.empty();
  waiting_.reconsider(
      job, keeps_request ? job.terms.request : avoiding(job.terms.request, std::move(avoided)));
}

// With "memory": "auto", its user has left it to gpuherd to find a card that is large enough.
void Attempts::try_larger_card(QueuedJob& job, const Slot& slot, AttemptEnded& event) {
  if (!job.terms.request.learns_memory || slot.devices.empty()) return;
  std::set<Place> too_small = cards_no_larger_than(slot, scheduler_);
  if (!alternatives_for(scheduler_, jobs_, job, too_small).are_enough) return;
  job.terms.request = avoiding(job.terms.request, std::move(too_small));
  event.outcome = job.outcome_to_start_over();
}

void Attempts::judge_devices(QueuedJob& job, AttemptEnded& event) {
  const Allocation* allocation = scheduler_.find(job.work);
  if (allocation == nullptr || !job.terms.judges_devices) return;
  HealthTracker& health = scheduler_.health();
  if (event.outcome == JobState::succeeded)
    return health.on_success(*allocation, jobs_.now().steady);
  job.terms.request = avoiding(job.terms.request, {});
  if (event.outcome != JobState::failed) return;
  if (event.ran_out_of_memory) try_larger_card(job, allocation->slot, event);
  // A card that is too small for a job is not broken.
  if (event.ran_out_of_memory || !job.is<phase::Running>()) return health.on_own_fault(job.work);

  std::set<Place> failed;
  for (const DeviceIndex device : allocation->slot.devices) failed.emplace(job.node, device);
  const Alternatives others = job.status.foreground || failed.empty()
                                  ? Alternatives{}
                                  : alternatives_for(scheduler_, jobs_, job, failed);
  const bool has_throttled = waiting_.sweeps().has_throttled(job.id);
  const HealthTracker::Failure failure{
      .allocation = *allocation,
      .reason = event.reason,
      .submitted_at = job.admitted_at,
      .could_run_elsewhere = others.are_enough,
      // Jobs that have ended in the same turn leave places that are about to be taken.
      .is_followed = (has_throttled && others.free_places == 0) ||
                     scheduler_.first_in_line(others.free_places + 1).size() > others.free_places,
      .holds_up_sweep = has_throttled};
  if (health.on_failure(failure, jobs_.now().steady)) {
    event.outcome = job.outcome_to_start_over();
    event.reason += ", on an unhealthy device";
  }
  if (others.are_enough && health.keeps_failing(allocation->slot))
    job.terms.request = avoiding(job.terms.request, failed);
}

void Attempts::allow_for_eviction(QueuedJob& job, AttemptEnded& event) {
  if (job.status.cancelled) return;
  AttemptRecord& attempt = *job.attempt;
  if (attempt.eviction == Eviction::finished) {
    // It has ended by itself first, or has never begun.
    if (event.outcome != JobState::cancelled) attempt.eviction = Eviction::none;
    if (event.outcome == JobState::cancelled) event.outcome = JobState::succeeded;
    job.status.cancelled = !is_finished(event.outcome);
    job.status.last_attempt = job.status.attempts;
    return;
  }
  const bool was_preempted =
      event.outcome == JobState::cancelled && attempt.eviction == Eviction::preempted;
  if (was_preempted ||
      (event.was_broken_by_move && job.terms.request.preemption == Preemption::by_priority)) {
    event.outcome = job.outcome_to_start_over();
    if (was_preempted) event.reason = "gave way to other work";
    job.has_started_over = true;
  }
}

void Attempts::release_allocation(QueuedJob& job, const AttemptEnded& event) {
  const bool began = event.outcome != JobState::queued;
  const AllocationId reused = std::exchange(job.reused, {});
  const AllocationId warm = began ? event.warm : reused;
  const Allocation* allocation = scheduler_.find(job.work);
  if (warm == AllocationId{} || allocation == nullptr || allocation->is_suspended)
    return scheduler_.release(job.work);
  scheduler_.keep_warm(job.work, warm, job.terms.runner, jobs_.now().steady);
  // Only its runner knows whether that process is still there.
  if (!began) scheduler_.revoke(warm);
}

void Attempts::handle(AttemptEnded& event) {
  QueuedJob* job = jobs_.find_running(event.attempt);
  if (job == nullptr) return;
  JobStatus& status = job->status;
  AttemptRecord& attempt = *job->attempt;
  const JobState as_it_ended =
      attempt.eviction == Eviction::outgrown ? JobState::failed : event.outcome;
  if (claims_.judge(*job, event)) {
    scheduler_.health().on_own_fault(job->work);
  } else {
    judge_devices(*job, event);
  }
  suspensions_.begin_to_end(*job);
  suspensions_.forget(*job);
  release_allocation(*job, event);
  allow_for_eviction(*job, event);
  // The cancel may have been confirmed long before it could reach that host.
  if (status.cancelled && event.outcome == JobState::succeeded && !attempt.host.empty()) {
    event.outcome = JobState::cancelled;
    event.reason = "had succeeded before the cancel reached its host";
  }
  if (ResourceRequest& request = job->terms.request; event.own_needs != 0 && request.where) {
    auto where = std::make_shared<Constraints>(*request.where);
    where->needs = event.own_needs;
    request.where = std::move(where);
  }
  const JobState outcome = event.outcome;
  if (status.cancelled && event.reason.empty() && outcome != JobState::succeeded)
    event.reason = status.reason;

  event.result.warnings.insert(event.result.warnings.begin(), attempt.warnings.begin(),
                               attempt.warnings.end());
  if (event.result.finished_at == 0) event.result.finished_at = jobs_.now().microseconds;
  static_cast<AttemptResult&>(attempt) = std::move(event.result);
  attempt.state = outcome == JobState::running ? as_it_ended : outcome;
  if (attempt.state == JobState::running) attempt.state = JobState::lost;
  attempt.reason = event.reason;
  const std::uint64_t log_bytes = event.log_bytes.value_or(status.log_bytes);
  const auto log_growth = static_cast<std::int64_t>(log_bytes - status.log_bytes);
  status.log_bytes = log_bytes;
  status.held = false;
  if (outcome == JobState::queued) --status.attempts;
  if (outcome == JobState::running) ++status.last_attempt;

  const bool may_go_on = !is_finished(outcome) || outcome == JobState::failed;
  if (may_go_on && status.cancelled)
    return waiting_.finish(*job, JobState::cancelled, std::move(event.reason), log_growth);
  const bool is_last = status.attempts >= status.last_attempt;
  if (is_finished(outcome) &&
      (!may_go_on || (is_last && !scheduler_.health().is_in_doubt(job->work))))
    return waiting_.finish(*job, outcome, std::move(event.reason), log_growth);
  status.reason = std::move(event.reason);
  status.finished_at = status.attempts >= status.last_attempt ? attempt.finished_at : 0;
  jobs_.move_to(*job, JobState::queued).log_growth = log_growth;
  waiting_.make_ready(*job);
}

}  // namespace gpuherd
