#include "gpuherd/scheduler/health_tracker.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Verdict = DeviceHealth::Verdict;

constexpr std::uint32_t kStreakToSuspect = 3;
// Some jobs of a sweep often fail by themselves, and a card seldom breaks in the middle of one.
constexpr std::uint32_t kStreakToSuspectAfterWork = 10;
constexpr Seconds kFirstRest{1};
constexpr Seconds kLongestRestOfSuspect{10};
constexpr Seconds kLongestRest{600};
constexpr std::uint32_t kRestsSkippedAfterFault = 3;
constexpr Seconds kShortestTrial{5};
// A device on which jobs take longer to fail does not eat the queue, and a trial would take hours.
constexpr Seconds kLongestQuickFailure{300};
// A job that succeeds sooner than this, and than the failures came, may never have used its device.
constexpr Seconds kTimeToUseDevice{1};
// For the next job to start, and for the monitor to see a fault that has ended a job.
constexpr Seconds kShortestDoubt{1};

Seconds time_to_last(const DeviceHealth& health) {
  return std::max(kShortestTrial, 2 * health.streak.longest);
}

// Each false alarm has cost a job another attempt, so the next takes four times the streak.
bool has_long_streak(const DeviceHealth& health) {
  const bool has_worked = health.worked_at > health.streak.queued_since;
  return health.streak.jobs >> (2 * health.false_alarms) >=
         (has_worked ? kStreakToSuspectAfterWork : kStreakToSuspect);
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

bool has_job_since(const Node& node, DeviceIndex device, Time since) {
  return std::ranges::any_of(node.device(device).holders, [&](AllocationId id) {
    return !node.at(id).is_idle && node.at(id).since >= since;
  });
}

std::string testimony(const DeviceHealth& health) {
  return "jobs fail on it that succeed on other devices: " + health.reason;
}

}  // namespace

void HealthTracker::on_started(const Allocation& allocation) {
  if (failing_.empty()) return;
  for (const DeviceIndex device : allocation.slot.devices) {
    const Place place{allocation.slot.node, device};
    DeviceHealth& health = health_of(place);
    if (!failing_.contains(place) || health.trial != AllocationId{}) continue;
    health.trial = allocation.id;
    health.is_closed = health.verdict != Verdict::healthy;
    health.closed_until = allocation.since + time_to_last(health);
    if (health.streak.is_in_doubt && health.streak.longest <= kLongestQuickFailure)
      health.streak.doubt_until = Time::max();
  }
}

void HealthTracker::on_success(const Allocation& allocation, Time now) {
  if (allocation.slot.devices.empty()) return;
  for (const DeviceIndex device : allocation.slot.devices) {
    const Place place{allocation.slot.node, device};
    const DeviceHealth& health = health_of(place);
    const bool was_too_quick =
        health.has_failed() &&
        now - allocation.since < std::min(kTimeToUseDevice, health.streak.shortest / 2);
    // A job that was there before the fault says nothing about it.
    if (!was_too_quick && allocation.since >= health.condemned_at) clear(place, now);
  }
  for (const Place& place : failing_) {
    DeviceHealth& health = health_of(place);
    if (has_long_streak(health) && health.streak.attempts.erase(allocation.id) > 0)
      condemn(health, testimony(health), now);
  }
}

bool HealthTracker::on_failure(const Failure& failure, Time now) {
  const Allocation& allocation = failure.allocation;
  const Slot& slot = allocation.slot;
  if (slot.devices.empty()) return false;
  const bool is_on_working_devices = std::ranges::none_of(
      slot.devices, [&](DeviceIndex device) { return failing_.contains({slot.node, device}); });
  const auto has_failed_it = [&](const Place& place) {
    return health_of(place).streak.attempts.contains(allocation.id);
  };
  if (is_on_working_devices && std::ranges::any_of(failing_, has_failed_it)) {
    on_own_fault(allocation.id);
    return false;
  }

  bool is_spoiled = false;
  for (const DeviceIndex device : slot.devices) {
    DeviceHealth& health = health_of({slot.node, device});
    if (health.verdict != Verdict::unhealthy) continue;
    const bool was_trial = health.trial == allocation.id;
    // A trial that has nowhere else to go counts, or its job would never end.
    is_spoiled |= failure.could_run_elsewhere || !was_trial;
    if (was_trial) rest(health, now);
  }
  for (const DeviceIndex device : slot.devices) {
    if (!is_spoiled && health_of({slot.node, device}).verdict != Verdict::unhealthy)
      count_failure({slot.node, device}, failure, now);
  }
  for (const Place& place : failing_) {
    DeviceHealth& health = health_of(place);
    if (!health.streak.is_in_doubt) continue;
    // That doubt only gives the monitor time.
    const bool is_brief = health.streak.shortest > kShortestDoubt && health.streak.jobs == 1;
    if (!is_brief && !stands_out(health)) end_doubt(health);
    if (health.streak.witness == allocation.id) call_witness(place);
  }
  return is_spoiled;
}

void HealthTracker::on_own_fault(AllocationId job) {
  for (const Place& place : failing_) {
    DeviceHealth& health = health_of(place);
    health.streak.attempts.erase(job);
    if (health.streak.witness != job) continue;
    ++health.false_alarms;
    end_doubt(health);
  }
}

void HealthTracker::reconsider_all() {
  for (const Place& place : failing_) {
    const DeviceHealth::Streak& streak = health_of(place).streak;
    for (const auto& [job, attempts] : streak.attempts) rulings_[job].keeps_off = false;
    if (streak.witness != AllocationId{}) call_witness(place);
  }
}

void HealthTracker::count_failure(Place place, const Failure& failure, Time now) {
  const Allocation& allocation = failure.allocation;
  DeviceHealth& health = health_of(place);
  DeviceHealth::Streak& streak = health.streak;
  failing_.insert(place);
  // Somebody who tries a script again and again submits each run after the last has failed.
  if (failure.submitted_at > health.failed_at && !streak.is_in_doubt) {
    streak = {.queued_since = failure.submitted_at};
    health.false_alarms = 0;
  }
  if (failure.could_run_elsewhere && ++streak.attempts[allocation.id] == 1) ++streak.jobs;
  const Seconds duration = now - allocation.since;
  streak.shortest = std::min(streak.shortest, duration);
  streak.longest = std::max(streak.longest, duration);
  health.latest_failure = allocation.id;
  ++health.failed_attempts;
  health.failed_at = now;
  health.reason = fmt::format("{} in a row failed on it, the last: {}", counted(streak.jobs, "job"),
                              failure.reason);

  const bool was_trial = health.trial == allocation.id;
  if (health.verdict == Verdict::suspect) {
    if (was_trial) rest(health, now);
    return;
  }
  if (was_trial) reopen(health);
  if (failure.could_run_elsewhere && has_long_streak(health) &&
      streak.longest <= kLongestQuickFailure && stands_out(health)) {
    health.verdict = Verdict::suspect;
    streak.is_in_doubt = true;
    streak.doubt_until = Time::max();
    streak.witness = allocation.id;
    rest(health, now);
  } else if (failure.is_followed || (duration > kShortestDoubt && !failure.holds_up_sweep)) {
    streak.is_in_doubt = true;
    streak.doubt_until = now + kShortestDoubt;
  } else if (health.trial == AllocationId{}) {
    end_doubt(health);
  }
}

void HealthTracker::call_witness(Place place) {
  DeviceHealth& health = health_of(place);
  if (health.streak.attempts.empty()) return end_doubt(health);
  health.streak.witness = health.streak.attempts.begin()->first;
  for (const Place& other : failing_) {
    if (health_of(other).failed_at >= health.streak.queued_since)
      rulings_[health.streak.witness].witness_against.insert(other);
  }
}

void HealthTracker::condemn(DeviceHealth& health, std::string reason, Time now) {
  for (const auto& [job, attempts] : std::exchange(health.streak.attempts, {}))
    rulings_[job].refunded_attempts = std::max(rulings_[job].refunded_attempts, attempts);
  health.streak = {.shortest = health.streak.shortest, .longest = health.streak.longest};
  health.verdict = Verdict::unhealthy;
  health.reason = std::move(reason);
  health.condemned_at = now;
  rest(health, now);
}

void HealthTracker::end_doubt(DeviceHealth& health) {
  DeviceHealth::Streak& streak = health.streak;
  if (streak.is_in_doubt) {
    // It has failed these jobs all the same.
    for (const auto& [job, attempts] : streak.attempts)
      rulings_.try_emplace(job, Ruling{.keeps_off = job != streak.witness});
  }
  streak.is_in_doubt = false;
  streak.doubt_until = Time::max();
  streak.witness = {};
  if (health.verdict != Verdict::suspect) return;
  health.verdict = Verdict::healthy;
  reopen(health);
}

void HealthTracker::clear(Place place, Time now) {
  DeviceHealth& health = health_of(place);
  if (failing_.erase(place) > 0) {
    for (const auto& [job, attempts] : health.streak.attempts) rulings_[job].keeps_off = false;
    health = {};
  }
  health.worked_at = now;
}

void HealthTracker::on_fault(NodeId node, DeviceIndex device, std::string reason, Time now) {
  DeviceHealth& health = health_of({node, device});
  // A fault that is reported again and again only keeps the device closed.
  if (health.verdict == Verdict::unhealthy && health.is_closed && health.trial == AllocationId{})
    --health.rests;
  health.rests = std::max(health.rests, kRestsSkippedAfterFault);
  failing_.insert({node, device});
  condemn(health, std::move(reason), now);
  reconsider_all();
}

void HealthTracker::forget(AllocationId job) {
  for (const Place& place : failing_) {
    DeviceHealth::Streak& streak = health_of(place).streak;
    streak.attempts.erase(job);
    if (streak.witness == job) call_witness(place);
  }
}

void HealthTracker::on_node_removed(NodeId node) {
  reconsider_all();
  std::erase_if(failing_, [&](const Place& place) { return place.first == node; });
}

void HealthTracker::act_on_deadlines(Time now) {
  for (auto next = failing_.begin(); next != failing_.end();) {
    const Place place = *next++;
    DeviceState& state = nodes_.at(place.first).device(place.second);
    DeviceHealth& health = state.health;
    if (now >= health.streak.doubt_until) end_doubt(health);
    if (now >= witness_lasts_at(place)) condemn(health, testimony(health), now);
    const bool is_on_trial = std::ranges::count(state.holders, health.trial) > 0;
    if (is_on_trial && now >= health.closed_until) {
      clear(place, now);
    } else if (!is_on_trial && (health.trial != AllocationId{} || now >= health.closed_until)) {
      // A trial that was cancelled has shown nothing.
      reopen(health);
      if (health.verdict == Verdict::healthy && health.streak.is_in_doubt)
        health.streak.doubt_until = now + kShortestDoubt;
    }
  }
}

Time HealthTracker::next_deadline() const {
  Time next = Time::max();
  for (const Place& place : failing_) {
    const DeviceHealth& health = health_of(place);
    next =
        std::min({next, health.closed_until, health.streak.doubt_until, witness_lasts_at(place)});
  }
  return next;
}

bool HealthTracker::is_in_doubt(AllocationId job) const {
  return std::ranges::any_of(failing_, [&](const Place& place) {
    const DeviceHealth::Streak& streak = health_of(place).streak;
    return streak.is_in_doubt && streak.attempts.contains(job);
  });
}

bool HealthTracker::keeps_failing(const Slot& slot) const {
  return std::ranges::any_of(slot.devices, [&](DeviceIndex device) {
    return health_of({slot.node, device}).failed_attempts >= kStreakToSuspect;
  });
}

Time HealthTracker::witness_lasts_at(Place place) const {
  const DeviceHealth& health = health_of(place);
  for (const auto& [id, node] : nodes_) {
    const Allocation* witness = node.find(health.streak.witness);
    if (witness == nullptr || witness->is_suspended) continue;
    if (id != place.first || !witness->has_device(place.second))
      return witness->since + time_to_last(health);
  }
  return Time::max();
}

bool HealthTracker::stands_out(const DeviceHealth& health) const {
  const Time since = health.streak.queued_since;
  std::int64_t good_over_bad = 0;
  for (const auto& [id, node] : nodes_) {
    for (DeviceIndex device = 0; device < node.device_count(); ++device) {
      const DeviceHealth& other = node.device(device).health;
      if (other.verdict == Verdict::unhealthy) continue;
      if (other.failed_at >= since) {
        --good_over_bad;
      } else if (other.worked_at > since || has_job_since(node, device, since)) {
        ++good_over_bad;
      }
    }
  }
  return good_over_bad >= 0;
}

}  // namespace gpuherd
