#include "gpuherd/dispatcher/queue/claims.hpp"

#include <fmt/core.h>

#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {
namespace {

// A program may take this long to end after an allocation has failed.
constexpr Seconds kTimeToFail{30};

// For another queue's job to give way. That queue may be waiting for this one, too.
constexpr Seconds kTimeForOthers{3};

std::string warning_of_excess(std::uint64_t claim, std::uint64_t used) {
  return fmt::format("exceeded its claim of {}: it used {}", format_size(claim), format_size(used));
}

std::string use_of(std::uint64_t bytes, const Allocation& allocation) {
  return fmt::format("using {} of a shared GPU, with a claim of {}", format_size(bytes),
                     format_size(allocation.slot.memory.value_or(0)));
}

// So often may a job fail among others before it gets its card alone.
constexpr std::uint8_t kMostExcuses = 3;

}  // namespace

void Claims::restore(QueuedJob& job, const AttemptRecord& attempt) {
  ResourceRequest& request = job.terms.request;
  // The claim of a job that waits may since have been changed by its user.
  if (request.learns_memory || (job.has_started() && attempt.claim)) request.memory = attempt.claim;
  job.isolate(attempt.isolation);
}

void Claims::on_recovered(const QueuedJob& job) {
  const Allocation* allocation = scheduler_.find(job.work);
  if (allocation != nullptr && job.attempt->footprint) learn_from(job, *allocation);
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
  // Another queue's job may have left by the time that this one fails.
  allocation->has_shared = is_shared(*allocation);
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
    if (allocation != nullptr && allocation->warm_until) {
      scheduler_.revoke(allocation->id);
      leaving += excess;
    }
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
    // Another queue sees the same, and has its own job give way first if that is further over.
    std::optional<Time>& since = seen_[job->work].first_overdrew_at;
    since = since.value_or(jobs_.now().steady);
    const std::uint64_t others =
        jobs_.now().steady < *since + kTimeForOthers ? state.booking.excess_of_others() : 0;
    if (leaving + (others > excess ? others : 0) >= event.bytes) return;
    leaving += excess;
    give_way(*job, excess + scheduler_.find(job->work)->slot.memory.value_or(0));
  }
}

// It loses the least that it can: a call of a pool, then time, and only then its work.
void Claims::give_way(QueuedJob& job, std::uint64_t bytes) {
  const Allocation& allocation = *scheduler_.find(job.work);
  if (!job.is<phase::Running>()) return;
  if (allocation.preemption == Preemption::by_rank) return scheduler_.revoke(job.work);
  // It could never come back beside a job that waits for it.
  const bool would_be_stuck = job.terms.depth > 0 && !scheduler_.waiters().empty() &&
                              std::ranges::any_of(allocation.slot.devices, [&](DeviceIndex device) {
                                return bytes > room_for(job, device);
                              });
  if (would_be_stuck || !suspensions_.why_not_suspended(job).empty())
    return suspensions_.evict(job, Eviction::outgrown);
  job.status.reason = "was suspended for " + use_of(bytes, allocation);
  seen_[job.work].was_suspended = true;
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
  // The record keeps the better figure for the next dispatcher.
  job.attempt->footprint =
      scheduler_.claims().footprint_of(allocation->packed_family).value_or(footprint);
  if (allocation->packed_family == 0 || allocation->slot.memory || allocation->is_suspended) return;
  job.attempt->claim = scheduler_.claims().claim_of(
      job.terms.request, scheduler_.node(job.node).spec(), {allocation->slot.devices});
  if (job.attempt->claim) scheduler_.shrink(job.work, *job.attempt->claim);
}

std::uint64_t Claims::room_for(const QueuedJob& job, DeviceIndex device) const {
  const Node& node = scheduler_.node(job.node);
  std::uint64_t room = node.booking(device).room_in_time();
  for (const AllocationId id : node.device(device).holders) {
    const QueuedJob* holder = jobs_.find(id);
    if (holder != nullptr && holder->terms.depth < job.terms.depth)
      room -= std::min(room, node.at(id).slot.memory.value_or(0));
  }
  return room;
}

bool Claims::raise_claim(QueuedJob& job, const Allocation& allocation) const {
  ResourceRequest& request = job.terms.request;
  const std::uint64_t claim = *allocation.slot.memory;
  const std::uint64_t peak = job.attempt->peak_memory.value_or(0);
  std::uint64_t raised = 2 * std::max(claim, peak);
  for (const DeviceIndex device : allocation.slot.devices) {
    const std::uint64_t room = room_for(job, device);
    // A learned claim that is too large stands for the card alone.
    const bool may_be_alone =
        request.learns_memory && room == scheduler_.node(job.node).booking(device).room_in_time();
    if (!may_be_alone) raised = std::min({raised, std::max(room / 10 * 9, peak), room});
  }
  if (raised <= claim) return false;
  request.memory = raised;
  // The record keeps it for the next dispatcher.
  job.attempt->claim = raised;
  return true;
}

// The failure may be the job's own after all, which shows once it has its card alone.
bool Claims::excuse(QueuedJob& job, const Allocation& allocation, std::uint8_t most) const {
  if (job.excused_failures >= kMostExcuses || job.isolation == Isolation::own_card) return false;
  const auto could_be_alone = [&](DeviceIndex device) {
    return room_for(job, device) == scheduler_.node(job.node).booking(device).room_in_time();
  };
  if (++job.excused_failures >= most &&
      std::ranges::all_of(allocation.slot.devices, could_be_alone))
    job.isolate(Isolation::own_card);
  return true;
}

bool Claims::excuse_lack_of_memory(QueuedJob& job, const Allocation& allocation) const {
  if (!allocation.slot.memory) return false;
  // Another host has tried larger claims by itself.
  if (job.node != kLocalNode)
    return job.terms.request.learns_memory && raise_claim(job, allocation);
  // A neighbour may have come and gone unseen.
  const bool has_shared = is_shared(allocation);
  if ((has_shared || allocation.uses_mps || job.terms.request.learns_memory) &&
      raise_claim(job, allocation))
    return true;
  if (!allocation.uses_mps) return has_shared && excuse(job, allocation, 1);
  // Outside the server it has no cap.
  job.isolate(Isolation::own_context);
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

  const bool has_failed = event.outcome == JobState::failed;
  if (event.isolation != Isolation::none) {
    job.isolate(event.isolation);
  } else if (event.outcome == JobState::cancelled && attempt.eviction == Eviction::outgrown) {
    event.reason = "was stopped for " + use_of(attempt.peak_memory.value_or(0), *allocation);
    // Other programs may have left no room for a larger claim just now.
    const bool may_fit = raise_claim(job, *allocation) || excuse(job, *allocation, kMostExcuses);
    event.outcome = JobState::failed;
    if (!may_fit) return true;
  } else if (event.was_broken_by_move && seen.was_suspended) {
    raise_claim(job, *allocation);
  } else if (has_failed && seen.overdrawn_at > jobs_.now().steady - kTimeToFail &&
             !event.result.timed_out && excuse(job, *allocation, kMostExcuses)) {
    event.reason += ", while others had taken memory that was booked for it";
  } else if (!has_failed || !event.ran_out_of_memory || !excuse_lack_of_memory(job, *allocation)) {
    return false;
  }
  attempt.isolation = job.isolation;
  event.outcome = job.outcome_to_start_over();
  return true;
}

}  // namespace gpuherd
