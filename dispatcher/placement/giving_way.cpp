// CommandScheduler: processes that stay between calls, and when they must leave their devices.
#include <algorithm>
#include <utility>

#include "gpuherd/dispatcher/placement/command_scheduler.hpp"

namespace gpuherd {

void CommandScheduler::keep_warm(WorkId job, WorkId process, Time now) {
  auto grant = grants_.extract(job);
  grant.key() = process;
  grant.mapped().is_idle = true;
  grant.mapped().warm_until = now + limits_.keep_warm;
  grant.mapped().ends_by = Time::max();
  for (const DeviceIndex device : grant.mapped().devices)
    std::ranges::replace(holders_[device], job, process);
  grants_.insert(std::move(grant));
  giving_way_.insert(process);
}

void CommandScheduler::set_idle(WorkId job, bool is_idle) {
  if (giving_way_.contains(job)) grants_.at(job).is_idle = is_idle;
}

// A pool's client asks for itself, with every report of progress.
void CommandScheduler::ask_to_leave(WorkId holder) {
  Grant& grant = grants_.at(holder);
  if (!std::exchange(grant.is_asked_to_leave, true) && grant.warm_until)
    decisions_.emplace_back(EndWarmProcess{holder});
}

bool CommandScheduler::is_asked_to_leave(WorkId job) const {
  return giving_way_.contains(job) && grants_.at(job).is_asked_to_leave;
}

void CommandScheduler::dismiss_idle(const DeviceSet& paused, Time now) {
  for (const WorkId holder : giving_way_) {
    const Grant& grant = grants_.at(holder);
    const bool is_paused =
        paused.all() ||
        std::ranges::any_of(grant.devices, [&](DeviceIndex device) { return paused[device]; });
    if (grant.is_idle && (is_paused || grant.warm_until.value_or(Time::max()) <= now))
      ask_to_leave(holder);
  }
}

std::optional<Time> CommandScheduler::next_deadline() const {
  std::optional<Time> next;
  for (const WorkId holder : giving_way_) {
    const Grant& grant = grants_.at(holder);
    if (grant.warm_until && !grant.is_asked_to_leave)
      next = std::min(*grant.warm_until, next.value_or(Time::max()));
  }
  return next;
}

WorkId CommandScheduler::find_warm_process(const CommandRequest& request,
                                           const std::vector<DeviceIndex>& offered) const {
  const auto is_offered = [&](DeviceIndex device) {
    return std::ranges::count(offered, device) > 0;
  };
  const auto found = std::ranges::find_if(giving_way_, [&](WorkId holder) {
    const Grant& grant = grants_.at(holder);
    return grant.warm_until && !grant.is_asked_to_leave && grant.process == request.process &&
           std::ranges::all_of(grant.devices, is_offered);
  });
  return found != giving_way_.end() ? *found : WorkId{};
}

std::vector<WorkId> CommandScheduler::leavers_for(
    Rank rank, const std::function<bool(const Grant&)>& holds) const {
  std::vector<WorkId> leavers;
  std::ranges::copy_if(giving_way_, std::back_inserter(leavers), [&](WorkId holder) {
    return grants_.at(holder).gives_way_to(rank) && holds(grants_.at(holder));
  });
  std::ranges::stable_sort(leavers, {}, [&](WorkId holder) {
    const Grant& grant = grants_.at(holder);
    return std::tuple(!grant.is_idle, !grant.is_asked_to_leave, grant.rank.priority);
  });
  return leavers;
}

std::optional<CommandScheduler::Clearing> CommandScheduler::plan_clearing(
    DeviceIndex device, Rank rank, const std::function<bool(const DeviceBooking&)>& fits) const {
  const auto is_there = [&](const Grant& grant) {
    return std::ranges::count(grant.devices, device) > 0;
  };
  Clearing plan{device};
  DeviceBooking booking = bookings_[device];
  for (const WorkId holder : leavers_for(rank, is_there)) {
    if (fits(booking)) break;
    const Grant& grant = grants_.at(holder);
    booking.release(grant.memory);
    plan.leavers.push_back(holder);
    plan.cost.first += grant.is_idle ? 0 : 1;
    plan.cost.second += grant.is_asked_to_leave ? 0 : 1;
  }
  return fits(booking) ? std::optional(std::move(plan)) : std::nullopt;
}

std::vector<DeviceIndex> CommandScheduler::clear(std::vector<Clearing> plans, std::size_t count) {
  if (plans.size() < count) return {};
  std::ranges::stable_sort(plans, {}, &Clearing::cost);
  plans.resize(count);
  std::vector<DeviceIndex> devices;
  for (const Clearing& plan : plans) {
    devices.push_back(plan.device);
    for (const WorkId holder : plan.leavers) ask_to_leave(holder);
  }
  return devices;
}

// Nobody is asked unless that is all the job lacks, or a card would stand empty while it waits.
std::vector<DeviceIndex> CommandScheduler::make_room(const Waiting& next,
                                                     const std::vector<DeviceIndex>& offered) {
  if (giving_way_.empty()) return {};
  const auto fits = [&](const DeviceBooking& booking) {
    return booking.fits_now(next.request.memory);
  };
  std::vector<Clearing> plans;
  for (const DeviceIndex device : offered) {
    if (auto plan = plan_clearing(device, next.rank_to_displace(), fits))
      plans.push_back(std::move(*plan));
  }
  return clear(std::move(plans), next.request.gpus);
}

void CommandScheduler::make_room_on_cores(const Waiting& next) {
  const std::vector<WorkId> leavers = leavers_for(next.rank_to_displace(), [&](const Grant& grant) {
    return grant.devices.empty() && grant.depth == next.request.depth;
  });
  if (!leavers.empty()) ask_to_leave(leavers.front());
}

void CommandScheduler::make_room_on_host(const Waiting& next, HostNeeds room) {
  const HostNeeds& needs = next.request.host;
  const auto holds_some = [&](const Grant& grant) {
    return (needs.cpus > room.cpus && !grant.cpus.empty()) ||
           (needs.ram > room.ram && grant.ram > 0);
  };
  for (const WorkId holder : leavers_for(next.rank_to_displace(), holds_some)) {
    if (fits_within(needs, room)) return;
    room.cpus += static_cast<std::uint32_t>(grants_.at(holder).cpus.size());
    room.ram += grants_.at(holder).ram;
    ask_to_leave(holder);
  }
}

// One device is enough for a kernel job, and one that has room costs nothing.
void CommandScheduler::make_room_for_kernels(const KernelAccess& access) {
  if (giving_way_.empty()) return;
  const std::vector<std::optional<Rank>> demand = kernels_.demand();
  if (const std::optional<KernelQueue::Entry> team = kernels_.team_short_of_memory()) {
    const auto is_in_its_way = [&](const Grant& grant) {
      return std::ranges::any_of(grant.devices,
                                 [&](DeviceIndex device) { return team->devices[device]; });
    };
    for (const WorkId holder : leavers_for(team->rank, is_in_its_way)) ask_to_leave(holder);
  }
  std::vector<Clearing> plans;
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    if (!demand[device] || access.paused[device]) continue;
    if (!access.barred[device]) return;
    if (auto plan = plan_clearing(device, *demand[device], &DeviceBooking::has_room_for_worker))
      plans.push_back(std::move(*plan));
  }
  clear(std::move(plans), 1);
}

}  // namespace gpuherd
