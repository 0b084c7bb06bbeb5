// CommandScheduler: preemptible jobs and processes that stay between calls, and when they must
// leave their devices.
#include <algorithm>
#include <utility>

#include "gpuherd/dispatcher/placement/command_scheduler.hpp"

namespace gpuherd {

void CommandScheduler::keep_warm(WorkId job, WorkId process, Time now) {
  auto holding = holdings_.extract(job);
  holding.key() = process;
  holding.mapped().is_idle = true;
  holding.mapped().preemptible = holding.mapped().is_asked_to_leave = false;
  holding.mapped().warm_until = now + limits_.keep_warm;
  holding.mapped().ends_by = Time::max();
  for (const DeviceIndex device : holding.mapped().devices)
    std::ranges::replace(holders_on_[device], job, process);
  holdings_.insert(std::move(holding));
  giving_way_.erase(job);
  protected_.erase(job);
  giving_way_.insert(process);
  if (GrantBook::Grant* grant = grants_.held_by(job)) grant->holder = process;
}

void CommandScheduler::protect(WorkId job, Time until) {
  if (giving_way_.erase(job) > 0) protected_[job] = until;
}

void CommandScheduler::set_idle(WorkId job, bool is_idle) {
  if (giving_way_.contains(job)) holdings_.at(job).is_idle = is_idle;
}

// A pool's client asks for itself, with every report of progress.
void CommandScheduler::ask_to_leave(WorkId holder) {
  Holding& holding = holdings_.at(holder);
  if (std::exchange(holding.is_asked_to_leave, true)) return;
  if (holding.warm_until) decisions_.emplace_back(EndWarmProcess{holder});
  if (holding.preemptible) decisions_.emplace_back(Preempt{holder});
}

bool CommandScheduler::is_asked_to_leave(WorkId job) const {
  return giving_way_.contains(job) && holdings_.at(job).is_asked_to_leave;
}

void CommandScheduler::dismiss_idle(const DeviceSet& paused, Time now) {
  std::erase_if(protected_, [&](const auto& entry) {
    return entry.second <= now && giving_way_.insert(entry.first).second;
  });
  for (const WorkId holder : giving_way_) {
    const Holding& holding = holdings_.at(holder);
    const bool is_paused =
        paused.all() ||
        std::ranges::any_of(holding.devices, [&](DeviceIndex device) { return paused[device]; });
    if (holding.is_idle && (is_paused || holding.warm_until.value_or(Time::max()) <= now))
      ask_to_leave(holder);
  }
}

std::optional<Time> CommandScheduler::next_deadline() const {
  std::optional<Time> next;
  for (const auto& [id, grant] : grants_.all()) {
    const auto holding = holdings_.find(grant.holder);
    if (holding == holdings_.end() || holding->second.is_slow_to_leave) continue;
    if (const std::optional<Time> by = holding->second.expected_to_leave_by)
      next = std::min(*by, next.value_or(*by));
  }
  for (const auto& [job, until] : protected_) next = std::min(until, next.value_or(until));
  for (const WorkId holder : giving_way_) {
    const Holding& holding = holdings_.at(holder);
    if (holding.warm_until && !holding.is_asked_to_leave)
      next = std::min(*holding.warm_until, next.value_or(Time::max()));
  }
  return next;
}

WorkId CommandScheduler::find_warm_process(const CommandRequest& request,
                                           const std::vector<DeviceIndex>& offered) const {
  const auto is_offered = [&](DeviceIndex device) {
    return std::ranges::count(offered, device) > 0;
  };
  const auto found = std::ranges::find_if(giving_way_, [&](WorkId holder) {
    const Holding& holding = holdings_.at(holder);
    return holding.warm_until && !holding.is_asked_to_leave && holding.process == request.process &&
           holding.memory == request.memory && std::ranges::all_of(holding.devices, is_offered) &&
           !grants_.are_wished_for(holding.devices);
  });
  return found != giving_way_.end() ? *found : WorkId{};
}

bool CommandScheduler::gives_way(const Holding& holding, Rank rank) const {
  if (holding.is_idle || holding.is_asked_to_leave) return true;
  if (precedence_) return precedence_(holding.rank, rank);
  return holding.preemptible ? rank.priority > holding.rank.priority : rank < holding.rank;
}

std::vector<WorkId> CommandScheduler::leavers_for(
    Rank rank, const std::function<bool(const Holding&)>& holds) const {
  std::vector<WorkId> leavers;
  std::ranges::copy_if(giving_way_, std::back_inserter(leavers), [&](WorkId holder) {
    return gives_way(holdings_.at(holder), rank) && holds(holdings_.at(holder));
  });
  std::ranges::stable_sort(leavers, {}, [&](WorkId holder) {
    const Holding& holding = holdings_.at(holder);
    return std::tuple(!holding.is_idle, !holding.is_asked_to_leave, holding.rank.priority);
  });
  return leavers;
}

std::optional<CommandScheduler::Clearing> CommandScheduler::plan_clearing(
    DeviceIndex device, Rank rank, const std::function<bool(const DeviceBooking&)>& fits) const {
  const auto is_there = [&](const Holding& holding) {
    return std::ranges::count(holding.devices, device) > 0;
  };
  Clearing plan{device};
  DeviceBooking booking = bookings_[device];
  for (const WorkId holder : leavers_for(rank, is_there)) {
    if (fits(booking)) break;
    const Holding& holding = holdings_.at(holder);
    booking.release(holding.memory);
    plan.leavers.push_back(holder);
    auto& [busy, unasked, priority] = plan.cost;
    busy += holding.is_idle ? 0 : 1;
    unasked += holding.is_asked_to_leave ? 0 : 1;
    priority = std::max(priority, holding.rank.priority);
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
  const std::vector<WorkId> leavers =
      leavers_for(next.rank_to_displace(), [&](const Holding& holding) {
        return holding.devices.empty() && holding.depth == next.request.depth;
      });
  if (!leavers.empty()) ask_to_leave(leavers.front());
}

void CommandScheduler::make_room_on_host(const Waiting& next, HostNeeds room) {
  const HostNeeds& needs = next.request.host;
  // A job that is suspended keeps its memory.
  const auto ram_of = [](const Holding& holding) {
    return holding.preemptible && !holding.devices.empty() ? 0 : holding.ram;
  };
  const auto holds_some = [&](const Holding& holding) {
    return (needs.cpus > room.cpus && !holding.cpus.empty()) ||
           (needs.ram > room.ram && ram_of(holding) > 0);
  };
  std::vector<WorkId> leavers;
  for (const WorkId holder : leavers_for(next.rank_to_displace(), holds_some)) {
    if (fits_within(needs, room)) break;
    room.cpus += static_cast<std::uint32_t>(holdings_.at(holder).cpus.size());
    room.ram += ram_of(holdings_.at(holder));
    leavers.push_back(holder);
  }
  for (const WorkId holder : leavers) {
    if (fits_within(needs, room) || !holdings_.at(holder).preemptible) ask_to_leave(holder);
  }
}

// One device is enough for a kernel job, and one that has room costs nothing.
void CommandScheduler::make_room_for_kernels(const KernelAccess& access) {
  if (giving_way_.empty()) return;
  const std::vector<std::optional<Rank>> demand = kernels_.demand();
  if (const std::optional<KernelQueue::Entry> team = kernels_.team_short_of_memory()) {
    const auto is_in_its_way = [&](const Holding& holding) {
      return std::ranges::any_of(holding.devices,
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
