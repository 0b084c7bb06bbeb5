#include "gpuherd/dispatcher/placement/command_scheduler.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "gpuherd/dispatcher/placement/device_choice.hpp"

namespace gpuherd {

namespace {

CommandRequest line_of(CommandRequest request) {
  if (request.memory || request.learns_as != 0) request.memory = 0;
  request.process = 0;
  request.gives_way = false;
  request.host.ram = std::min<std::uint64_t>(request.host.ram, 1);
  request.longest = Seconds::max();
  return request;
}

}  // namespace

CommandScheduler::CommandScheduler(const std::vector<DeviceSpec>& devices, SchedulerLimits limits,
                                   std::vector<DeviceBooking>& bookings, TileScheduler& kernels,
                                   GrantBook& grants, Decisions& decisions)
    : devices_(devices),
      limits_(std::move(limits)),
      kernels_(kernels),
      grants_(grants),
      decisions_(decisions),
      bookings_(bookings),
      holders_on_(devices.size()) {}

void CommandScheduler::add(WorkId job, Rank rank, const CommandRequest& request) {
  if (request.gpus == 0) {
    pools_[request.depth].waiting.emplace(rank, Waiting{rank, job, request});
    return;
  }
  lines_[line_of(request)].insert({rank,
                                   job,
                                   {request.memory.value_or(0), request.longest, request.host.ram},
                                   request.process,
                                   request.gives_way});
}

void CommandScheduler::withdraw(Rank rank, const CommandRequest& request) {
  if (request.gpus == 0) {
    pools_[request.depth].waiting.erase(rank);
    return;
  }
  const auto line = lines_.find(line_of(request));
  line->second.erase(rank);
  if (line->second.empty()) lines_.erase(line);
}

void CommandScheduler::list_first(std::size_t most, std::map<Rank, WorkId>& jobs) const {
  // Whether later jobs of the same line may still be among the first.
  const auto add = [&](Rank rank, WorkId job) {
    jobs.emplace(rank, job);
    return jobs.size() <= most || jobs.extract(std::prev(jobs.end())).key() != rank;
  };
  for (const auto& [request, line] : lines_) {
    std::optional<WaitingLine::Entry> entry;
    do {
      entry = line.first(entry ? std::optional(entry->rank) : std::nullopt,
                         [](const WaitingLine::Size& /*size*/) { return true; });
    } while (entry && add(entry->rank, entry->job));
  }
  for (const auto& [depth, pool] : pools_) {
    for (const auto& [rank, waiting] : pool.waiting) {
      if (!add(rank, waiting.job)) break;
    }
  }
}

void CommandScheduler::adopt(WorkId job, Rank rank, const CommandRequest& request, Given given) {
  for (const DeviceIndex device : given.devices) {
    bookings_[device].book(request.memory);
    holders_on_[device].push_back(job);
  }
  if (given.devices.empty()) ++pools_[request.depth].running;
  host_.book(given.cpus, request.host.ram);
  holdings_[job] = {std::move(given.devices),
                    request.memory,
                    request.depth,
                    rank,
                    request.process,
                    std::move(given.cpus),
                    request.host.ram,
                    request.longest == Seconds::max() ? Time::max() : given.since + request.longest,
                    request.preemptible};
  if (request.gives_way || request.preemptible) giving_way_.insert(job);
}

void CommandScheduler::release(WorkId job) {
  unbook(job);
  grants_.on_released(job);
}

void CommandScheduler::suspend(WorkId job) {
  unbook(job);
  if (GrantBook::Grant* grant = grants_.held_by(job)) grant->is_suspended = true;
}

void CommandScheduler::unbook(WorkId job) {
  const Holding holding = std::move(holdings_.extract(job).mapped());
  for (const DeviceIndex device : holding.devices) {
    bookings_[device].release(holding.memory);
    std::erase(holders_on_[device], job);
  }
  if (holding.devices.empty()) --pools_[holding.depth].running;
  host_.release(holding.cpus, holding.ram);
  giving_way_.erase(job);
  protected_.erase(job);
}

void CommandScheduler::start(const Waiting& next, Choice choice, Time now) {
  const bool is_warm = choice.warm_process != WorkId{};
  HostBooking::Cpus cpus = is_warm ? holdings_.at(choice.warm_process).cpus
                                   : host_.choose_cpus(next.request.host.cpus, choice.devices);
  if (is_warm) unbook(choice.warm_process);
  adopt(next.job, next.rank, next.request, {choice.devices, cpus, now});
  GrantBook::Grant* grant = is_warm ? grants_.held_by(choice.warm_process) : choice.grant;
  if (grant != nullptr) std::tie(grant->holder, grant->is_fresh) = std::pair(next.job, false);
  decisions_.emplace_back(StartCommand{next.job, std::move(choice.devices), choice.warm_process,
                                       std::move(cpus), next.request.memory,
                                       grant != nullptr ? grant->grant : GrantId{}});
}

void CommandScheduler::place(KernelAccess& access, Hold hold, const std::set<WorkId>& waiters,
                             Time now) {
  std::erase_if(pools_, [](const auto& entry) {
    return entry.second.waiting.empty() && entry.second.running == 0;
  });
  heed_arbiter(now);
  if (lines_.empty() && pools_.empty()) return;
  Round round{now, waiters.empty() ? std::nullopt : std::optional(room_beside(waiters)),
              limits_.host.ram - std::min(limits_.host.ram, kept_ram_)};
  for (const auto& [depth, pool] : pools_) {
    if (pool.waiting.empty()) continue;
    const Waiting& first = pool.waiting.begin()->second;
    if (round.may_claim(first.request.host)) round.host_claims[first.rank] = first.request.host;
  }
  // A grant would lie idle while nothing can start.
  if (!lines_.empty() && (hold != Hold::all_commands || grants_.shared().none()))
    place_on_devices(round, access, hold == Hold::none);
  if (hold != Hold::all_commands) start_without_devices(round);
}

HostNeeds CommandScheduler::host_room_for(const Round& round, Rank rank) const {
  HostNeeds room = host_.free();
  for (auto claim = round.host_claims.begin(); claim != round.host_claims.lower_bound(rank);
       ++claim)
    room = minus(room, claim->second);
  return room;
}

bool CommandScheduler::are_cores_taken(std::uint32_t depth) const {
  const auto pool = pools_.find(depth);
  return pool != pools_.end() && pool->second.running >= limits_.jobs_without_device;
}

void CommandScheduler::start_without_devices(Round& round) {
  for (auto& [depth, pool] : pools_) {
    for (auto entry = pool.waiting.begin(); entry != pool.waiting.end();) {
      const Waiting& next = entry->second;
      const WorkId warm = find_warm_process(next.request, {});
      if (warm == WorkId{} && are_cores_taken(depth)) {
        make_room_on_cores(next);
        break;
      }
      if (warm != WorkId{} || secure_host(round, next)) {
        round.host_claims.erase(next.rank);
        start(next, {.warm_process = warm}, round.now);
        entry = pool.waiting.erase(entry);
      } else if (!round.beside_waiters || round.may_claim(next.request.host)) {
        break;
      } else {
        ++entry;
      }
    }
  }
}

bool CommandScheduler::secure_host(Round& round, const Waiting& next) {
  const HostNeeds& needs = next.request.host;
  if (!needs.any()) return true;
  const HostNeeds room = host_room_for(round, next.rank);
  if (fits_within(needs, room)) return true;
  if (!round.may_claim(needs)) return false;
  round.host_claims[next.rank] = needs;
  round.has_cpus = round.has_cpus && needs.cpus <= room.cpus;
  round.has_ram = round.has_ram && needs.ram <= room.ram;
  make_room_on_host(next, room);
  return false;
}

// A device that other people's programs fill may never be free, and is not claimed. Nor is a
// waiter's: to wait for that, and claim others meanwhile, could keep it waiting for ever.
bool CommandScheduler::is_offered(const Round& round, DeviceIndex device,
                                  std::optional<std::uint64_t> memory, Seconds longest) const {
  if (round.unclaimed[device]) {
    return bookings_[device].fits_in_time(memory) &&
           (!round.beside_waiters || round.beside_waiters->devices[device].fits_now(memory));
  }
  const auto loan = round.lent_until.find(device);
  return loan != round.lent_until.end() && longest <= loan->second - round.now &&
         bookings_[device].fits_now(memory);
}

void CommandScheduler::claim(Round& round, const Waiting& next,
                             const std::vector<DeviceIndex>& devices) const {
  if (next.request.host.any() && round.may_claim(next.request.host))
    round.host_claims[next.rank] = next.request.host;
  Time starts_by = round.now;
  for (const DeviceIndex device : devices)
    starts_by = std::max(starts_by, free_by(device, next.request.memory));
  for (const DeviceIndex device : devices) {
    const bool was_unclaimed = round.unclaimed[device];
    round.unclaimed.reset(device);
    if (!limits_.plans_ahead || starts_by == Time::max() || !bookings_[device].fits_now(0)) {
      round.lent_until.erase(device);
    } else {
      Time& until = round.lent_until[device];
      until = was_unclaimed ? starts_by : std::min(until, starts_by);
    }
  }
}

bool CommandScheduler::Round::yield_to_kernels(const std::vector<std::optional<Rank>>& demand,
                                               Rank rank) {
  bool has_yielded = false;
  for (DeviceIndex device = 0; device < demand.size(); ++device) {
    if (demand[device].value_or(rank) >= rank) continue;
    has_yielded |= lent_until.erase(device) > 0 || unclaimed[device];
    unclaimed.reset(device);
  }
  return has_yielded;
}

void CommandScheduler::place_on_devices(Round& round, KernelAccess& access, bool may_start) {
  const std::vector<std::optional<Rank>> kernel_demand = kernels_.demand();
  for (DeviceIndex device = 0; device < devices_.size(); ++device)
    round.unclaimed[device] =
        !access.paused[device] && kernels_.worker(device).set_aside_reason().empty();

  for (std::optional<Rank> passed; round.unclaimed.any() || !round.lent_until.empty();) {
    const std::optional<Waiting> next = next_with_devices(round, passed);
    if (!next) return;
    const Rank rank = next->rank;
    const CommandRequest& request = next->request;
    if (round.yield_to_kernels(kernel_demand, rank)) continue;
    passed = rank;

    std::vector<DeviceIndex> offered = request.devices;
    std::erase_if(offered, [&](DeviceIndex device) {
      return !is_offered(round, device, next->request.memory, next->request.longest);
    });
    Choice choice{.warm_process = find_warm_process(request, offered)};
    if (choice.warm_process != WorkId{}) {
      choice = {holdings_.at(choice.warm_process).devices, true, choice.warm_process};
    } else {
      if (!secure_host(round, *next)) continue;
      GrantBook::Grant* grant = nullptr;
      if (needs_grant(*next, offered)) {
        grant = secure_grant(round, *next, offered, access);
        if (grant == nullptr) continue;
        offered = grant->devices;
      }
      choice = choose(*next, std::move(offered));
      choice.grant = grant;
    }
    if (choice.ready && may_start) {
      start(*next, std::move(choice), round.now);
      withdraw(rank, request);
    } else {
      claim(round, *next, choice.devices);
      for (const DeviceIndex device : choice.devices) access.claims.emplace_back(device, rank);
    }
  }
}

std::optional<CommandScheduler::Waiting> CommandScheduler::next_with_devices(
    const Round& round, std::optional<Rank> after) const {
  std::optional<Waiting> next;
  for (const auto& line : lines_) {
    const CommandRequest& request = line.first;
    if ((request.host.cpus > 0 && !round.has_cpus) || (request.host.ram > 0 && !round.has_ram))
      continue;
    const auto as_asked = [&](std::uint64_t claim) { return claims_.claim_of(request, claim); };
    const auto wished = round.wished_from.find(&line.second);
    const auto entry = line.second.first(after, [&](const WaitingLine::Size& size) {
      if (wished != round.wished_from.end() && size.claim >= wished->second) return false;
      if (size.ram > round.claimable_ram) return false;
      const std::optional<std::uint64_t> claim = as_asked(size.claim);
      const auto offered = [&](DeviceIndex device) {
        return is_offered(round, device, claim, size.longest);
      };
      return std::cmp_greater_equal(std::ranges::count_if(request.devices, offered), request.gpus);
    });
    if (!entry || (next && next->rank < entry->rank)) continue;
    next = {entry->rank, entry->job, request, &line.second, entry->size.claim};
    next->request.memory = as_asked(entry->size.claim);
    next->request.longest = entry->size.longest;
    next->request.host.ram = entry->size.ram;
    next->request.process = entry->process;
    next->request.gives_way = entry->gives_way;
  }
  return next;
}

CommandScheduler::Choice CommandScheduler::choose(const Waiting& next,
                                                  std::vector<DeviceIndex> offered) {
  const CommandRequest& request = next.request;
  const auto fits = [&](DeviceIndex device) { return bookings_[device].fits_now(request.memory); };
  if (std::cmp_less(std::ranges::count_if(offered, fits), request.gpus)) {
    if (std::vector<DeviceIndex> cleared = make_room(next, offered); !cleared.empty())
      return {std::move(cleared), false};
    // Those that are nearest to free; as they take no new jobs, the choice stays with them.
    std::vector<Time> free_at(devices_.size());
    for (const DeviceIndex device : offered)
      free_at[device] = limits_.plans_ahead ? free_by(device, request.memory) : Time::max();
    std::ranges::stable_sort(offered, {}, [&](DeviceIndex device) {
      return std::tuple(!fits(device), bookings_[device].jobs(), free_at[device],
                        !bookings_[device].is_held_alone());
    });
    offered.resize(request.gpus);
    return {std::move(offered), false};
  }

  std::erase_if(offered, std::not_fn(fits));
  if (!request.in_order_of_preference) {
    sort_best_first(request, offered);
    offered = closest_devices(offered, request.gpus, distances_);
  }
  offered.resize(request.gpus);

  bool ready = true;
  for (const DeviceIndex device : offered) {
    const WorkerTrack& worker = kernels_.worker(device);
    if (!worker.has_context() || bookings_[device].fits_beside_worker(request.memory)) continue;
    ready = false;
    if (worker.is_idle()) kernels_.kill_worker(device, {});
  }
  return {std::move(offered), ready};
}

void CommandScheduler::bar_kernels(KernelAccess& access) const {
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    access.barred[device] =
        !bookings_[device].has_room_for_worker() && !kernels_.worker(device).has_context();
  }
}

CommandScheduler::Room CommandScheduler::room_beside(const std::set<WorkId>& running) const {
  Room room{&claims_};
  for (const DeviceBooking& booking : bookings_) room.devices.push_back(booking.vacated());
  room.host = HostBooking(limits_.host).free();
  std::map<std::uint32_t, std::uint32_t> cores_taken;
  for (const WorkId job : running) {
    const auto holding = holdings_.find(job);
    if (holding == holdings_.end()) continue;
    const Holding& held = holding->second;
    room.host = minus(room.host, {static_cast<std::uint32_t>(held.cpus.size()), held.ram});
    for (const DeviceIndex device : held.devices) room.devices[device].book(held.memory);
    if (held.devices.empty() && ++cores_taken[held.depth] >= limits_.jobs_without_device)
      room.full_depths.insert(held.depth);
  }
  return room;
}

bool CommandScheduler::Room::admits(const CommandRequest& request) const {
  if (!fits_within(request.host, host)) return false;
  if (request.gpus == 0) return !full_depths.contains(request.depth);
  const auto fits = [&](DeviceIndex device) {
    return devices[device].fits_now(claims->claim_of(request));
  };
  return std::cmp_greater_equal(std::ranges::count_if(request.devices, fits), request.gpus);
}

bool CommandScheduler::Room::admits(const KernelRequest& request) const {
  if (request.team) {
    return request.team->fits(rooms_on(devices, request.devices, &DeviceBooking::room_for_team));
  }
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    if (request.devices[device] && devices[device].has_room_for_worker()) return true;
  }
  // A job whose devices are gone is kept out by nobody.
  return request.devices.none();
}

}  // namespace gpuherd
