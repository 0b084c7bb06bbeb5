#include "gpuherd/scheduler/health_tracker.hpp"

#include <utility>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Verdict = DeviceHealth::Verdict;

constexpr std::uint32_t kFailuresToSuspectAmongUnreliable = 10;
constexpr std::uint32_t kSuccessesAsEvidence = 3;
constexpr std::size_t kMostFamilies = 4096;
constexpr std::size_t kMostFailures = 1024;
constexpr Seconds kFirstRest{1};
constexpr Seconds kLongestRest{600};
constexpr std::uint32_t kRestsSkippedAfterFault = 3;
constexpr Seconds kShortestTrial{10};
// A job may end of a fault before the monitor has seen it.
constexpr Seconds kTimeToSeeFault{5};

}  // namespace

void HealthTracker::on_started(const Allocation& allocation) {
  for (const DeviceIndex device :
       failing_.empty() ? std::vector<DeviceIndex>() : allocation.slot.devices) {
    DeviceHealth& health = state_of({allocation.slot.node, device}).health;
    if (health.verdict == Verdict::healthy) continue;
    health.trial = allocation.id;
    health.is_closed = true;
    health.closed_until = allocation.since + std::max(kShortestTrial, 2 * health.longest_failure);
  }
}

HealthTracker::Spoiled HealthTracker::on_ended(const Outcome& outcome, Time now) {
  Spoiled spoiled;
  if (outcome.has_succeeded) {
    on_success(outcome, now, spoiled);
  } else {
    on_failure(outcome, now, spoiled);
  }
  return spoiled;
}

void HealthTracker::on_success(const Outcome& outcome, Time now, Spoiled& spoiled) {
  const Allocation& allocation = outcome.allocation;
  for (const DeviceIndex device : allocation.slot.devices) {
    const Place place{allocation.slot.node, device};
    DeviceState& state = state_of(place);
    state.succeeded_family = allocation.family;
    // A job that was there before the fault says nothing about it.
    if (state.health.verdict == Verdict::unhealthy && allocation.since < state.health.suspected_at)
      continue;
    if (state.health.failing_family == allocation.family &&
        state.health.verdict != Verdict::unhealthy) {
      if (unreliable_families_.size() == kMostFamilies) unreliable_families_.clear();
      unreliable_families_.insert(allocation.family);
    }
    clear(place);
  }
  for (const Place& place : allocation.slot.devices.empty() ? std::set<Place>() : failing_) {
    DeviceHealth& health = state_of(place).health;
    if (health.verdict != Verdict::suspect || health.failing_family != allocation.family) continue;
    if (std::ranges::count(health.failures, outcome.job) > 0) {
      std::erase(health.failures, outcome.job);
      condemn(
          place,
          fmt::format("job {} failed on it, as others did, and then succeeded on another device",
                      outcome.job.value),
          spoiled);
    } else if (allocation.since >= health.suspected_at &&
               ++health.successes_elsewhere == kSuccessesAsEvidence &&
               health.trial == AllocationId{}) {
      // Its next trial decides, so that need not wait.
      health.closed_until = now;
    }
  }
}

void HealthTracker::on_failure(const Outcome& outcome, Time now, Spoiled& spoiled) {
  const Allocation& allocation = outcome.allocation;
  const Slot& slot = allocation.slot;
  if (slot.devices.empty()) return;
  const auto has_worked = [&](DeviceIndex device) {
    const DeviceState& state = state_of({slot.node, device});
    return state.succeeded_family == allocation.family && state.health.failures.empty();
  };
  const bool is_on_working_devices = std::ranges::all_of(slot.devices, has_worked);
  for (const Place& place : std::set(failing_)) {
    const DeviceHealth& health = state_of(place).health;
    if (health.verdict != Verdict::suspect || health.failing_family != allocation.family) continue;
    if (is_on_working_devices && (place.first != slot.node || !allocation.has_device(place.second)))
      clear(place);
  }

  for (const DeviceIndex device : slot.devices)
    count_failure({slot.node, device}, outcome, now, spoiled);

  // Jobs that fail everywhere blame no device.
  const auto is_suspect = [&](Place place) {
    const DeviceHealth& health = state_of(place).health;
    return health.verdict == Verdict::suspect && health.failing_family == allocation.family;
  };
  if (std::ranges::none_of(failing_, is_suspect) || has_witness(allocation.family)) return;
  for (const Place& place : failing_) {
    if (!is_suspect(place)) continue;
    DeviceHealth& health = state_of(place).health;
    health = {.failing_family = health.failing_family,
              .failures = health.failures,
              .failed_jobs = health.failed_jobs,
              .latest_failure = health.latest_failure,
              .failed_at = health.failed_at};
  }
}

void HealthTracker::count_failure(Place place, const Outcome& outcome, Time now, Spoiled& spoiled) {
  const Allocation& allocation = outcome.allocation;
  DeviceHealth& health = state_of(place).health;
  const bool was_trial = health.trial == allocation.id;
  if (health.verdict == Verdict::unhealthy) {
    // A trial that has nowhere else to go counts, or its job would never end.
    if ((outcome.has_other_devices || !was_trial) && std::ranges::count(spoiled, outcome.job) == 0)
      spoiled.push_back(outcome.job);
    if (was_trial) rest(place, now);
    return;
  }
  // Somebody who tries a script again and again submits each run after the last has failed.
  const bool is_in_a_row =
      health.failing_family == allocation.family && outcome.submitted_at <= health.failed_at;
  if (health.verdict == Verdict::healthy &&
      (!is_in_a_row || health.failures.size() >= kMostFailures))
    health = {.failing_family = allocation.family};
  failing_.insert(place);
  const bool is_another_job = std::ranges::count(health.failures, outcome.job) == 0;
  const bool counts = health.failing_family == allocation.family && outcome.has_other_devices;
  if (counts) health.failures.push_back(outcome.job);
  if (counts && is_another_job) ++health.failed_jobs;
  health.latest_failure = allocation.id;
  health.failed_at = now;
  health.longest_failure = std::max(health.longest_failure, now - allocation.since);

  const std::uint32_t enough = unreliable_families_.contains(allocation.family)
                                   ? kFailuresToSuspectAmongUnreliable
                                   : kFailuresToSuspect;
  if (health.verdict == Verdict::healthy && health.failed_jobs >= enough) {
    health.verdict = Verdict::suspect;
    health.suspected_at = now;
  } else if (!was_trial) {
    return;
  }
  health.reason = fmt::format("{} in a row failed on it, the last: {}",
                              counted(health.failed_jobs, "job"), outcome.reason);
  if (counts && is_another_job && health.successes_elsewhere >= kSuccessesAsEvidence)
    condemn(place, "jobs fail on it that succeed on other devices, the last: " + outcome.reason,
            spoiled);
  rest(place, now);
}

bool HealthTracker::has_witness(std::uint64_t family) const {
  for (const auto& [id, node] : nodes_) {
    const auto is_like = [&, &node = node](AllocationId holder) {
      return node.at(holder).family == family;
    };
    for (DeviceIndex device = 0; device < node.device_count(); ++device) {
      const DeviceState& state = node.device(device);
      if (state.health.failing_family == family || !state.why_set_aside().empty() ||
          node.paused()[device])
        continue;
      if (state.succeeded_family == family || std::ranges::any_of(state.holders, is_like))
        return true;
    }
  }
  return false;
}

HealthTracker::Spoiled HealthTracker::on_fault(NodeId node, DeviceIndex device, std::string reason,
                                               Time now) {
  const Place place{node, device};
  DeviceHealth& health = state_of(place).health;
  if (health.verdict == Verdict::healthy && now > health.failed_at + kTimeToSeeFault)
    health.failures.clear();
  // A fault that is reported again and again only keeps the device closed.
  if (health.verdict == Verdict::unhealthy && health.is_closed && health.trial == AllocationId{})
    --health.rests;
  health.rests = std::max(health.rests, kRestsSkippedAfterFault);
  health.suspected_at = now;
  failing_.insert(place);
  Spoiled spoiled;
  condemn(place, std::move(reason), spoiled);
  rest(place, now);
  return spoiled;
}

void HealthTracker::condemn(Place place, std::string reason, Spoiled& spoiled) {
  DeviceHealth& health = state_of(place).health;
  health.verdict = Verdict::unhealthy;
  health.reason = std::move(reason);
  std::ranges::copy(std::exchange(health.failures, {}), std::back_inserter(spoiled));
}

void HealthTracker::rest(Place place, Time now) {
  DeviceHealth& health = state_of(place).health;
  health.trial = {};
  health.is_closed = true;
  health.closed_until =
      now + std::min<Seconds>(kFirstRest * (1U << std::min(health.rests++, 16U)), kLongestRest);
}

void HealthTracker::clear(Place place) {
  if (failing_.erase(place) > 0) state_of(place).health = {};
}

void HealthTracker::on_node_removed(NodeId node) {
  std::erase_if(failing_, [&](const Place& place) { return place.first == node; });
}

void HealthTracker::act_on_deadlines(Time now) {
  for (auto next = failing_.begin(); next != failing_.end();) {
    const Place place = *next++;
    DeviceHealth& health = state_of(place).health;
    const bool is_on_trial = std::ranges::count(state_of(place).holders, health.trial) > 0;
    // A trial that was cancelled has shown nothing.
    const bool has_lost_trial = health.trial != AllocationId{} && !is_on_trial;
    if (now < health.closed_until && !has_lost_trial) continue;
    if (is_on_trial) {
      clear(place);
      continue;
    }
    health.trial = {};
    health.is_closed = false;
    health.closed_until = Time::max();
  }
}

Time HealthTracker::next_deadline() const {
  Time next = Time::max();
  for (const Place& place : failing_) next = std::min(next, state_of(place).health.closed_until);
  return next;
}

std::set<JobId> HealthTracker::failures_in_doubt() const {
  std::set<JobId> jobs;
  for (const Place& place : failing_) {
    const DeviceHealth& health = state_of(place).health;
    if (health.verdict == Verdict::suspect)
      jobs.insert(health.failures.begin(), health.failures.end());
  }
  return jobs;
}

}  // namespace gpuherd
