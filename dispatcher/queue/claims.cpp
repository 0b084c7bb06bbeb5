#include "gpuherd/dispatcher/queue/claims.hpp"

#include <fmt/core.h>

#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {
namespace {

// A program may take this long to end after an allocation has failed.
constexpr Seconds kTimeToFail{30};

std::string warning_of_excess(std::uint64_t claim, std::uint64_t used) {
  return fmt::format("exceeded its claim of {}: it used {}", format_size(claim), format_size(used));
}

std::string use_of(std::uint64_t bytes, const Allocation& allocation) {
  return fmt::format("using {} of a shared GPU, with a claim of {}", format_size(bytes),
                     format_size(allocation.slot.memory.value_or(0)));
}

void isolate(QueuedJob& job, Isolation isolation) {
  ResourceRequest& request = job.terms.request;
  job.isolation = isolation;
  if (isolation == Isolation::none) return;
  request.uses_mps = false;
  // It must not take over a warm process that is a client.
  request.reuse_key *= 3;
  if (isolation == Isolation::own_context) return;
  request.learns_memory = false;
  request.memory.reset();
}

}  // namespace

void Claims::restore(QueuedJob& job, const AttemptRecord& attempt) {
  ResourceRequest& request = job.terms.request;
  // The claim of a job that waits may since have been changed by its user.
  if (request.learns_memory || (job.has_started() && attempt.claim)) request.memory = attempt.claim;
  isolate(job, attempt.isolation);
}

bool Claims::is_shared(const Allocation& allocation) const {
  const Node& node = scheduler_.node(allocation.slot.node);
  return allocation.has_shared ||
         std::ranges::any_of(allocation.slot.devices, [&](DeviceIndex device) {
           return node.booking(device).claimed_by_others() > 0;
         });
}

void Claims::handle(const UsageSeen& event) {
  QueuedJob* job = jobs_.find_running(event.attempt);
  Allocation* allocation = scheduler_.find(event.attempt.work);
  if (job == nullptr || allocation == nullptr) return;
  AttemptRecord& attempt = *job->attempt;
  const Node& node = scheduler_.node(job->node);
  const Claim claim = allocation->slot.memory;
  const bool is_its_own = allocation->has_device(event.device);
  const bool is_excess = is_its_own && claim && event.bytes > *claim;
  const std::vector<std::string> before = attempt.warnings;
  const bool is_new_peak = event.bytes > attempt.peak_memory;
  if (!is_its_own) {
    const std::string warning =
        fmt::format("used {}, which it was not given", node.spec().devices[event.device].id);
    if (std::ranges::count(before, warning) == 0) attempt.warnings.push_back(warning);
  } else if (is_new_peak && is_excess) {
    std::erase(attempt.warnings, warning_of_excess(*claim, attempt.peak_memory.value_or(0)));
    attempt.warnings.push_back(warning_of_excess(*claim, event.bytes));
  }
  if (is_new_peak) attempt.peak_memory = event.bytes;
  if (is_new_peak || attempt.warnings != before) jobs_.note(*job);

  if (is_its_own) allocation->load_percent = event.load_percent;
  if (event.footprint) seen_[job->work].so_far = event.footprint;
  const bool has_company =
      node.booking(event.device).jobs() > 1 || node.grants().shared()[event.device];
  if (is_excess && has_company && (enforces_memory_ || node.grants().news().enforces_memory))
    give_way(*job, event.bytes);
}

void Claims::handle(const CardOverdrawn& event) {
  std::multimap<std::uint64_t, QueuedJob*, std::greater<>> by_excess;
  std::set<WorkId> above_claims;
  std::uint64_t leaving = 0;
  for (const auto& [attempt, excess] : event.excesses) {
    QueuedJob* job = jobs_.find_running(attempt);
    const Allocation* allocation = scheduler_.find(attempt.work);
    if (job == nullptr || allocation == nullptr) continue;
    above_claims.insert(job->work);
    // A preemptible job that the scheduler has revoked is no longer in this phase.
    if (job->is<phase::Running>() && !allocation->is_revoked) {
      by_excess.emplace(excess, job);
    } else {
      leaving += excess;
    }
  }
  const DeviceState& state = scheduler_.node(event.node).device(event.device);
  for (const AllocationId holder : state.holders) {
    if (!above_claims.contains(holder) && jobs_.find(holder) != nullptr)
      seen_[holder].overdrawn_at = jobs_.now().steady;
  }
  if (state.booking.jobs() == 1 && state.booking.claimed_by_others() == 0) return;
  for (const auto& [excess, job] : by_excess) {
    if (leaving >= event.bytes) return;
    leaving += excess;
    give_way(*job, excess + scheduler_.find(job->work)->slot.memory.value_or(0));
  }
}

// It loses the least that it can: a call of a pool, then time, and only then its work.
void Claims::give_way(QueuedJob& job, std::uint64_t bytes) {
  const Allocation& allocation = *scheduler_.find(job.work);
  if (!job.is<phase::Running>()) return;
  if (allocation.preemption == Preemption::by_rank) return scheduler_.revoke(job.work);
  if (!suspensions_.why_not_suspended(job).empty())
    return suspensions_.evict(job, Eviction::outgrown);
  job.status.reason = "was suspended for " + use_of(bytes, allocation);
  suspensions_.suspend(job);
}

void Claims::learn_from(const QueuedJob& job, const Allocation& allocation) {
  const AttemptRecord& attempt = *job.attempt;
  if (allocation.packed_family == 0) return;
  LearnedClaims& learned = scheduler_.claims();
  if (attempt.peak_memory > 0U) learned.learn(allocation.packed_family, *attempt.peak_memory);
  // Among others it also counts the time that it waits for them, so a figure from alone is better.
  if (!learned.footprint_of(allocation.packed_family) ||
      (attempt.footprint && !is_shared(allocation)))
    learned.learn(allocation.packed_family, attempt.footprint.value_or(Footprint{}));
}

void Claims::on_settled(QueuedJob& job, Footprint footprint) {
  const Allocation* allocation = scheduler_.find(job.work);
  if (allocation == nullptr) return;
  job.attempt->footprint = footprint;
  learn_from(job, *allocation);
  if (allocation->packed_family == 0 || allocation->slot.memory || allocation->is_suspended) return;
  job.attempt->claim = scheduler_.claims().claim_of(
      job.terms.request, scheduler_.node(job.node).spec(), {allocation->slot.devices});
  if (job.attempt->claim) scheduler_.shrink(job.work, *job.attempt->claim);
}

bool Claims::raise_claim(QueuedJob& job, const Allocation& allocation) const {
  ResourceRequest& request = job.terms.request;
  const std::uint64_t claim = *allocation.slot.memory;
  const std::uint64_t peak = job.attempt->peak_memory.value_or(0);
  std::uint64_t raised = 2 * std::max(claim, peak);
  // A learned claim that is too large stands for the card alone. Any other has to fit.
  for (const DeviceIndex device : allocation.slot.devices) {
    const std::uint64_t room = scheduler_.node(job.node).booking(device).room_in_time();
    if (!request.learns_memory) raised = std::min({raised, std::max(room / 10 * 9, peak), room});
  }
  if (raised <= claim) return false;
  // The record keeps it for the next dispatcher.
  request.memory = job.attempt->claim = raised;
  return true;
}

bool Claims::judge(QueuedJob& job, AttemptEnded& event) {
  const auto entry = seen_.extract(job.work);
  const Seen seen = entry ? entry.mapped() : Seen{};
  const Allocation* allocation = scheduler_.find(job.work);
  AttemptRecord& attempt = *job.attempt;
  if (allocation == nullptr || job.status.cancelled) return false;
  if (!attempt.footprint) attempt.footprint = seen.so_far;
  if (event.outcome == JobState::succeeded) learn_from(job, *allocation);

  if (event.isolation != Isolation::none) {
    isolate(job, attempt.isolation = event.isolation);
  } else if (event.outcome == JobState::cancelled && attempt.eviction == Eviction::outgrown) {
    event.reason = "was stopped for " + use_of(attempt.peak_memory.value_or(0), *allocation);
    raise_claim(job, *allocation);
  } else if (event.outcome != JobState::failed) {
    return false;
  } else if (seen.overdrawn_at > jobs_.now().steady - kTimeToFail && !event.result.timed_out) {
    event.reason += ", while others had taken memory that was booked for it";
  } else {
    // A neighbour may have come and gone unseen. Another host has tried larger claims by itself.
    const bool could_have_more =
        job.terms.request.learns_memory ||
        (job.node == kLocalNode && (allocation->uses_mps || is_shared(*allocation)));
    if (!event.ran_out_of_memory || !allocation->slot.memory || !could_have_more ||
        !raise_claim(job, *allocation))
      return false;
  }
  event.outcome = job.outcome_to_start_over();
  return true;
}

}  // namespace gpuherd
