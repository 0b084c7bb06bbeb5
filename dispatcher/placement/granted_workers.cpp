// Placement under an arbiter: a worker has a context only on a device that it has a grant for.

#include <algorithm>

#include "gpuherd/dispatcher/placement/placement.hpp"

namespace gpuherd {

void Placement::tell_bookings_of_grants() {
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    const GrantBook::Grant* grant = grants_.of_worker(device);
    const std::uint64_t bytes =
        grant != nullptr ? grant->memory.value_or(devices_[device].memory_bytes) : 0;
    bookings_[device].set_granted_to_worker(grants_.shared()[device] ? std::optional(bytes)
                                                                     : std::nullopt);
  }
}

void Placement::bar_workers_without_grant(KernelAccess& access) {
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    const GrantBook::Grant* grant = grants_.of_worker(device);
    if (grants_.shared()[device] && (grant == nullptr || grant->demand == GrantBook::Demand::leave))
      access.barred.set(device);
  }
}

bool Placement::is_open_to(Rank rank, DeviceIndex device, const KernelAccess& access) const {
  return grants_.shared()[device] && !access.paused[device] &&
         kernels_.worker(device).set_aside_reason().empty() &&
         std::ranges::none_of(access.claims, [&](const auto& claim) {
           return claim.first == device && claim.second < rank;
         });
}

void Placement::update_worker_grants(const KernelAccess& access, Time now) {
  const std::optional<KernelQueue::Entry> team = kernels_.team_short_of_memory();
  const std::vector<std::optional<Rank>> demand = kernels_.demand(!team);
  Wish team_wish = team ? wish_of_team(*team, access) : Wish();
  const DeviceSet for_team = granted_to_workers(team_wish);
  Wish wish{
      .memory = kWorkerBytes, .priority = INT32_MIN, .gives_way = true, .is_for_workers = true};
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    if (!grants_.shared()[device]) continue;
    const GrantBook::Grant* grant = grants_.of_worker(device);
    const bool must_leave = grant == nullptr || grant->demand == GrantBook::Demand::leave;
    const bool is_wanted = demand[device] && is_open_to(*demand[device], device, access);
    if (is_wanted) wish.priority = std::max(wish.priority, demand[device]->priority);
    if (is_wanted && grant == nullptr) wish.devices.push_back(device);
    if (is_wanted && !must_leave) wish.gpus = 0;

    keep_or_give_back(device, (is_wanted || for_team[device]) && !must_leave, now);
  }
  if (for_team.any()) team_wish = {};
  // Tiles may use a device that a team is gathering, until the team has all within reach.
  is_team_next_ = is_within_reach(team_wish) && std::ranges::none_of(demand, [&](const auto& rank) {
                    return rank && *rank < team->rank;
                  });
  const auto add = [&](Wish& next) {
    if (!next.devices.empty()) grants_.add(std::move(next));
  };
  add(is_team_next_ ? team_wish : wish);
  add(is_team_next_ ? wish : team_wish);
}

void Placement::keep_or_give_back(DeviceIndex device, bool is_wanted, Time now) {
  const WorkerTrack& worker = kernels_.worker(device);
  GrantBook::Grant* grant = grants_.of_worker(device);
  if (!worker.is_idle() || is_wanted) {
    if (grant != nullptr) std::tie(grant->is_needed, grant->needed_at) = std::pair(true, now);
  } else if (!worker.has_context()) {
    if (grant != nullptr) grants_.give_back(grant->grant);
  } else if (grant == nullptr || grant->demand == GrantBook::Demand::leave ||
             now >= grant->needed_at + commands_.limits().keep_warm) {
    kernels_.kill_worker(device, {});
  }
}

bool Placement::is_within_reach(const Wish& wish) const {
  const auto has_only_workers = [&](DeviceIndex device) {
    return bookings_[device].jobs() == 0 && bookings_[device].fits_in_time(wish.memory) &&
           std::ranges::count(grants_.standing().held_by_others, device) == 0;
  };
  return std::cmp_greater_equal(std::ranges::count_if(wish.devices, has_only_workers), wish.gpus);
}

DeviceSet Placement::granted_to_workers(const Wish& wish) {
  DeviceSet granted;
  for (const DeviceIndex device : wish.devices) {
    const GrantBook::Grant* grant = grants_.of_worker(device);
    granted[device] =
        grant != nullptr && grant->memory.value_or(UINT64_MAX) >= wish.memory.value_or(UINT64_MAX);
  }
  return granted.count() >= wish.gpus ? granted : DeviceSet();
}

std::optional<std::string> Placement::why_team_waits(WorkId job) const {
  const std::optional<std::string> own = kernels_.why_team_waits(job);
  const std::string arbiters = grants_.why_waiting(nullptr);
  return own && !own->empty() && !arbiters.empty() ? arbiters : own;
}

// One device with room for all of it, and others that are free. Else as few whole ones as will do.
Wish Placement::wish_of_team(const KernelQueue::Entry& job, const KernelAccess& access) const {
  const TeamMemory& memory = kernels_.team_of(job.job).memory;
  Wish wish{.priority = job.rank.priority, .is_for_workers = true};
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    if (job.devices[device] && is_open_to(job.rank, device, access)) wish.devices.push_back(device);
  }
  if (wish.devices.empty()) return wish;
  const auto size_of = [&](DeviceIndex device) { return devices_[device].memory_bytes; };
  std::ranges::stable_sort(wish.devices, std::greater(), size_of);
  const std::uint64_t for_all_rows = memory.everything + memory.largest + kWorkerBytes;
  if (for_all_rows <= size_of(wish.devices[0]) / 10 * 9) {
    wish.memory = for_all_rows;
    return wish;
  }
  for (; wish.gpus < wish.devices.size(); ++wish.gpus) {
    const std::uint64_t least = size_of(wish.devices[wish.gpus - 1]);
    // A desktop may have some of it.
    const std::uint64_t room = room_beside_worker(least - (least / 32), least);
    if (wish.gpus * memory.share_within(room) < 1) continue;
    std::erase_if(wish.devices, [&](DeviceIndex device) { return size_of(device) < least; });
    break;
  }
  return wish;
}

GrantUse Placement::use_of(const GrantBook::Grant& grant) const {
  GrantUse use = commands_.use_of(grant.holder);
  if (grant.is_for_worker) {
    const std::optional<Rank> first = kernels_.demand()[grant.devices[0]];
    const WorkerTrack& worker = kernels_.worker(grant.devices[0]);
    use = {.priority = first ? first->priority : worker.lease().value_or(Lease{}).priority,
           .gives_way = !worker.is_in_team(),
           .is_idle = !grant.is_needed};
    // The arbiter has it leave only for a higher priority.
    if (is_team_next_ && use.priority > INT32_MIN) --use.priority;
  }
  use.grant = grant.grant;
  use.is_suspended = grant.is_suspended;
  return use;
}

}  // namespace gpuherd
