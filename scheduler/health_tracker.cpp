#include "gpuherd/scheduler/health_tracker.hpp"

#include <ranges>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Verdict = DeviceHealth::Verdict;

constexpr std::size_t kStreakToSuspect = 3;
// Some jobs of a sweep often fail by themselves, and a card seldom breaks in the middle of one.
constexpr std::size_t kStreakToSuspectAfterWork = 10;
constexpr std::uint32_t kSuccessesAsEvidence = 3;
constexpr Seconds kFirstRest{1};
constexpr Seconds kLongestRestOfSuspect{10};
constexpr Seconds kLongestRest{600};
constexpr std::uint32_t kRestsSkippedAfterFault = 3;
constexpr Seconds kShortestTrial{10};
// Other submissions say little about a sweep that may simply have a bug.
constexpr std::uint32_t kMostRestsWithoutSibling = 2;
// A job that succeeds sooner than this, and than the failures came, may never have used its device.
constexpr Seconds kTimeToUseDevice{1};
// A job may end of a fault before the monitor has seen it.
constexpr Seconds kTimeToSeeFault{5};

bool has_worked_for_streak(const DeviceHealth& health) {
  return health.worked_at > health.queued_since;
}

bool has_long_streak(const DeviceHealth& health) {
  return health.failures.size() >=
         (has_worked_for_streak(health) ? kStreakToSuspectAfterWork : kStreakToSuspect);
}

void rest(DeviceHealth& health, Time now) {
  const Seconds longest =
      health.verdict == Verdict::unhealthy ? kLongestRest : kLongestRestOfSuspect;
  health.trial = {};
  health.is_closed = true;
  health.closed_until =
      now + std::min<Seconds>(kFirstRest * (1U << std::min(health.rests++, 16U)), longest);
}

void reopen(DeviceHealth& health) {
  health.trial = {};
  health.is_closed = false;
  health.closed_until = Time::max();
}

void condemn(DeviceHealth& health, std::string reason, HealthTracker::Refunds& refunds) {
  health.verdict = Verdict::unhealthy;
  health.reason = std::move(reason);
  for (const auto& [job, failure] : std::exchange(health.failures, {}))
    refunds.insert(refunds.end(), failure.attempts, job);
}

bool has_holder_from(const Node& node, DeviceIndex device, Time first, Time last) {
  return std::ranges::any_of(node.device(device).holders, [&](AllocationId id) {
    const Allocation& holder = node.at(id);
    return !holder.is_idle && first <= holder.since && holder.since <= last;
  });
}

}  // namespace

void HealthTracker::on_started(const Allocation& allocation) {
  if (failing_.empty()) return;
  for (const DeviceIndex device : allocation.slot.devices) {
    DeviceHealth& health = health_of({allocation.slot.node, device});
    if (!failing_.contains({allocation.slot.node, device}) || health.trial != AllocationId{})
      continue;
    health.trial = allocation.id;
    health.is_closed = health.verdict != Verdict::healthy;
    health.closed_until = allocation.since + std::max(kShortestTrial, 2 * health.longest_failure);
  }
}

HealthTracker::Refunds HealthTracker::on_ended(const Outcome& outcome, Time now) {
  Refunds refunds;
  if (outcome.allocation.slot.devices.empty()) return refunds;
  if (outcome.has_succeeded) {
    on_success(outcome, now, refunds);
  } else {
    on_failure(outcome, now, refunds);
  }
  return refunds;
}

void HealthTracker::on_success(const Outcome& outcome, Time now, Refunds& refunds) {
  const Allocation& allocation = outcome.allocation;
  for (const DeviceIndex device : allocation.slot.devices) {
    const Place place{allocation.slot.node, device};
    const DeviceHealth& health = health_of(place);
    if (now - allocation.since < std::min(kTimeToUseDevice, health.shortest_failure / 2) &&
        health.has_failed())
      continue;
    // A job that was there before the fault says nothing about it.
    if (health.verdict != Verdict::unhealthy || allocation.since >= health.suspected_at)
      clear(place, now);
  }
  for (const Place& place : failing_) {
    if (place.first != allocation.slot.node || !allocation.has_device(place.second))
      weigh_success_elsewhere(place, outcome, now, refunds);
  }
  if (outcome.is_queue_empty && refunds.empty()) send_probe(outcome, refunds);
}

void HealthTracker::weigh_success_elsewhere(Place place, const Outcome& outcome, Time now,
                                            Refunds& refunds) {
  DeviceHealth& health = health_of(place);
  health.has_failed_last = false;
  const bool is_long = has_long_streak(health);
  const auto own = health.failures.find(outcome.job);
  if (own != health.failures.end()) {
    // A user who retries a job may well have mended it.
    const bool is_proof = own->second.is_probe || own->second.allocation == outcome.allocation.id;
    if (is_proof && !is_long) {
      // It stays in the streak as evidence, with nothing to refund or to try again.
      own->second = {.is_probe = true};
      return;
    }
    health.failures.erase(own);
    if (!is_proof || health.trial != AllocationId{}) return;
    health.suspected_at = now;
    condemn(health,
            fmt::format("job {} failed on it, as others did, and then succeeded on another device",
                        outcome.job.value),
            refunds);
    rest(health, now);
  } else if (health.verdict == Verdict::suspect &&
             outcome.allocation.submission == health.submission &&
             outcome.allocation.since >= health.suspected_at &&
             ++health.successes_elsewhere == kSuccessesAsEvidence &&
             health.trial == AllocationId{}) {
    // Its next trial decides, so that need not wait.
    reopen(health);
  }
}

void HealthTracker::send_probe(const Outcome& outcome, Refunds& refunds) {
  for (const Place& place : failing_) {
    DeviceHealth& health = health_of(place);
    const bool was_queued_with_streak =
        outcome.submitted_at <= health.failed_at && outcome.allocation.since >= health.queued_since;
    if (!has_long_streak(health) || health.trial != AllocationId{} || !was_queued_with_streak)
      continue;
    for (auto& [job, failure] : health.failures) {
      if (failure.is_probe) continue;
      failure.is_probe = true;
      --failure.attempts;
      return refunds.push_back(job);
    }
  }
}

void HealthTracker::on_failure(const Outcome& outcome, Time now, Refunds& refunds) {
  const Slot& slot = outcome.allocation.slot;
  const bool is_on_working_devices = std::ranges::none_of(
      slot.devices, [&](DeviceIndex device) { return failing_.contains({slot.node, device}); });
  for (const Place& place : std::set(failing_)) {
    if (place.first == slot.node && outcome.allocation.has_device(place.second)) continue;
    DeviceHealth& health = health_of(place);
    health.successes_elsewhere = 0;
    if (!is_on_working_devices) continue;
    // The job fails by itself.
    const auto own = health.failures.extract(outcome.job);
    if (own && own.mapped().is_probe) clear(place, now);
  }
  for (const DeviceIndex device : slot.devices)
    count_failure({slot.node, device}, outcome, now, refunds);
  for (const Place& place : failing_) {
    DeviceHealth& health = health_of(place);
    if (health.verdict != Verdict::suspect) continue;
    const bool is_worth_waiting =
        health.rests <= kMostRestsWithoutSibling || has_sibling_elsewhere(place);
    if (is_worth_waiting && stands_out(health)) continue;
    health.verdict = Verdict::healthy;
    reopen(health);
  }
}

void HealthTracker::count_failure(Place place, const Outcome& outcome, Time now, Refunds& refunds) {
  const Allocation& allocation = outcome.allocation;
  DeviceHealth& health = health_of(place);
  failing_.insert(place);
  const bool was_trial = health.trial == allocation.id;
  if (health.verdict == Verdict::unhealthy) {
    // A trial that has nowhere else to go counts, or its job would never end.
    const bool is_spoiled = outcome.could_run_elsewhere || !was_trial;
    if (is_spoiled && std::ranges::count(refunds, outcome.job) == 0) refunds.push_back(outcome.job);
    if (was_trial) rest(health, now);
    return;
  }
  // Somebody who tries a script again and again submits each run after the last has failed.
  if (outcome.submitted_at > health.failed_at &&
      (health.verdict == Verdict::healthy || !has_contemporary(health)))
    health = {.queued_since = outcome.submitted_at,
              .failed_attempts = health.failed_attempts,
              .worked_at = health.worked_at};
  const bool is_another_job = outcome.could_run_elsewhere && !health.failures.contains(outcome.job);
  if (outcome.could_run_elsewhere) {
    DeviceHealth::Failure& failure = health.failures[outcome.job];
    failure.allocation = allocation.id;
    ++failure.attempts;
  }
  if (std::exchange(health.submission, allocation.submission) != allocation.submission)
    health.successes_elsewhere = 0;
  health.latest_failure = allocation.id;
  ++health.failed_attempts;
  health.shortest_failure = std::min(health.shortest_failure, now - allocation.since);
  health.failed_at = now;
  health.has_failed_last = true;
  health.longest_failure = std::max(health.longest_failure, now - allocation.since);

  if (health.verdict == Verdict::healthy) {
    if (was_trial) reopen(health);
    if (!has_long_streak(health)) return;
    health.verdict = Verdict::suspect;
    health.suspected_at = now;
  } else if (!was_trial) {
    return;
  }
  health.reason = fmt::format("{} in a row failed on it, the last: {}",
                              counted(health.failures.size(), "job"), outcome.reason);
  if (is_another_job && health.successes_elsewhere >= kSuccessesAsEvidence)
    condemn(health, "jobs fail on it that succeed on other devices, the last: " + outcome.reason,
            refunds);
  rest(health, now);
}

bool HealthTracker::stands_out(const DeviceHealth& health) const {
  std::int64_t good_over_bad = 0;
  for (const auto& [id, node] : nodes_) {
    for (DeviceIndex device = 0; device < node.device_count(); ++device) {
      const DeviceHealth& other = node.device(device).health;
      if (other.verdict == Verdict::unhealthy) continue;
      if (other.failed_at >= health.queued_since) {
        --good_over_bad;
      } else if (other.worked_at > health.queued_since ||
                 has_holder_from(node, device, health.queued_since, Time::max())) {
        ++good_over_bad;
      }
    }
  }
  return good_over_bad >= 0;
}

bool HealthTracker::has_contemporary(const DeviceHealth& health) const {
  for (const auto& [id, node] : nodes_) {
    for (DeviceIndex device = 0; device < node.device_count(); ++device) {
      if (has_holder_from(node, device, health.queued_since, health.failed_at)) return true;
    }
  }
  return false;
}

bool HealthTracker::has_sibling_elsewhere(Place place) const {
  for (const auto& [id, node] : nodes_) {
    for (const auto& [holder_id, holder] : node.allocations()) {
      const bool is_elsewhere =
          !holder.slot.devices.empty() && (id != place.first || !holder.has_device(place.second));
      if (is_elsewhere && holder.submission == health_of(place).submission) return true;
    }
  }
  return false;
}

HealthTracker::Refunds HealthTracker::on_fault(NodeId node, DeviceIndex device, std::string reason,
                                               Time now) {
  DeviceHealth& health = health_of({node, device});
  if (now - kTimeToSeeFault > health.failed_at && !has_contemporary(health))
    health.failures.clear();
  // A fault that is reported again and again only keeps the device closed.
  if (health.verdict == Verdict::unhealthy && health.is_closed && health.trial == AllocationId{})
    --health.rests;
  health.rests = std::max(health.rests, kRestsSkippedAfterFault);
  health.suspected_at = now;
  failing_.insert({node, device});
  Refunds refunds;
  condemn(health, std::move(reason), refunds);
  rest(health, now);
  return refunds;
}

void HealthTracker::clear(Place place, Time now) {
  if (failing_.erase(place) > 0) health_of(place) = {};
  health_of(place).worked_at = now;
}

void HealthTracker::on_node_removed(NodeId node) {
  std::erase_if(failing_, [&](const Place& place) { return place.first == node; });
}

void HealthTracker::act_on_deadlines(Time now) {
  for (auto next = failing_.begin(); next != failing_.end();) {
    const Place place = *next++;
    DeviceState& state = nodes_.at(place.first).device(place.second);
    const bool is_on_trial = std::ranges::count(state.holders, state.health.trial) > 0;
    // A trial that was cancelled has shown nothing.
    const bool has_lost_trial = state.health.trial != AllocationId{} && !is_on_trial;
    if (now < state.health.closed_until && !has_lost_trial) continue;
    if (is_on_trial) {
      clear(place, now);
    } else {
      reopen(state.health);
    }
  }
}

Time HealthTracker::next_deadline() const {
  Time next = Time::max();
  for (const Place& place : failing_) next = std::min(next, health_of(place).closed_until);
  return next;
}

std::set<JobId> HealthTracker::failures_in_doubt(bool next_job_will_tell) const {
  std::set<JobId> jobs;
  for (const Place& place : failing_) {
    const DeviceHealth& health = health_of(place);
    const bool is_only_one = std::ranges::none_of(failing_, [&](const Place& other) {
      return other != place && health_of(other).failed_at >= health.queued_since;
    });
    // Its next jobs will soon show whether it is to be suspected.
    const bool is_young_streak =
        next_job_will_tell && is_only_one && health.rests == 0 && !has_worked_for_streak(health) &&
        (health.has_failed_last || health.trial != AllocationId{}) && stands_out(health);
    if (health.verdict == Verdict::suspect || is_young_streak)
      std::ranges::copy(std::views::keys(health.failures), std::inserter(jobs, jobs.end()));
  }
  return jobs;
}

}  // namespace gpuherd
