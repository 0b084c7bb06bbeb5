#include "gpuherd/dispatcher/placement/command_scheduler.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "gpuherd/dispatcher/placement/device_choice.hpp"

namespace gpuherd {

namespace {

CommandRequest line_of(CommandRequest request) {
  if (request.memory) request.memory = 0;
  request.process = 0;
  request.gives_way = false;
  return request;
}

}  // namespace

CommandScheduler::CommandScheduler(const std::vector<DeviceSpec>& devices, SchedulerLimits limits,
                                   std::vector<DeviceBooking>& bookings, TileScheduler& kernels,
                                   Decisions& decisions)
    : devices_(devices),
      limits_(limits),
      kernels_(kernels),
      decisions_(decisions),
      bookings_(bookings) {}

void CommandScheduler::add(WorkId job, Rank rank, const CommandRequest& request) {
  if (request.gpus == 0) {
    pools_[request.depth].waiting.emplace(rank, Waiting{rank, job, request});
    return;
  }
  lines_[line_of(request)].insert(
      {rank, job, request.memory.value_or(0), request.process, request.gives_way});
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

void CommandScheduler::adopt(WorkId job, Rank rank, const CommandRequest& request,
                             const std::vector<DeviceIndex>& devices) {
  for (const DeviceIndex device : devices) bookings_[device].book(request.memory);
  if (devices.empty()) ++pools_[request.depth].running;
  grants_[job] = {devices, request.memory, request.depth, rank, request.process};
  if (request.gives_way) giving_way_.insert(job);
}

void CommandScheduler::release(WorkId job) {
  const Grant grant = std::move(grants_.extract(job).mapped());
  for (const DeviceIndex device : grant.devices) bookings_[device].release(grant.memory);
  if (grant.devices.empty()) --pools_[grant.depth].running;
  giving_way_.erase(job);
}

void CommandScheduler::start(const Waiting& next, Choice choice) {
  adopt(next.job, next.rank, next.request, choice.devices);
  if (choice.warm_process != WorkId{}) release(choice.warm_process);
  decisions_.emplace_back(StartCommand{next.job, std::move(choice.devices), choice.warm_process});
}

void CommandScheduler::start_without_devices() {
  std::erase_if(pools_, [](const auto& entry) {
    return entry.second.waiting.empty() && entry.second.running == 0;
  });
  for (auto& [depth, pool] : pools_) {
    for (; !pool.waiting.empty(); pool.waiting.erase(pool.waiting.begin())) {
      const Waiting& next = pool.waiting.begin()->second;
      const WorkId warm = find_warm_process(next.request, {});
      if (warm == WorkId{} && pool.running >= limits_.jobs_without_device) {
        make_room_on_cores(next);
        break;
      }
      start(next, {.warm_process = warm});
    }
  }
}

void CommandScheduler::place(KernelAccess& access, bool may_start,
                             const std::set<WorkId>& waiters) {
  if (lines_.empty()) return;
  const std::optional<Room> room =
      waiters.empty() ? std::nullopt : std::optional(room_beside(waiters));
  const std::vector<std::optional<Rank>> kernel_demand = kernels_.demand();
  DeviceSet unclaimed;
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    unclaimed[device] =
        !access.paused[device] && kernels_.worker(device).set_aside_reason().empty();
  }

  // A device that other people's programs fill may never be free, and is not claimed. Nor is a
  // waiter's: to wait for that, and claim others meanwhile, could keep it waiting for ever.
  const auto is_offered = [&](DeviceIndex device, std::optional<std::uint64_t> memory) {
    return unclaimed[device] && bookings_[device].fits_in_time(memory) &&
           (!room || room->devices[device].fits_now(memory));
  };

  for (std::optional<Rank> passed; unclaimed.any();) {
    const std::optional<Waiting> next = next_with_devices(passed, is_offered);
    if (!next) return;
    const auto& [rank, job, request] = *next;
    const DeviceSet before_kernels = unclaimed;
    for (DeviceIndex device = 0; device < devices_.size(); ++device) {
      if (kernel_demand[device].value_or(rank) < rank) unclaimed.reset(device);
    }
    if (unclaimed != before_kernels) continue;

    std::vector<DeviceIndex> offered = request.devices;
    std::erase_if(offered,
                  [&](DeviceIndex device) { return !is_offered(device, next->request.memory); });
    Choice choice = choose(*next, std::move(offered));
    if (choice.ready && may_start) {
      start(*next, std::move(choice));
      withdraw(rank, request);
    } else {
      for (const DeviceIndex device : choice.devices) {
        unclaimed.reset(device);
        access.claims.emplace_back(device, rank);
      }
    }
    passed = rank;
  }
}

std::optional<CommandScheduler::Waiting> CommandScheduler::next_with_devices(
    std::optional<Rank> after, const IsOffered& is_offered) const {
  std::optional<Waiting> next;
  for (const auto& line : lines_) {
    const CommandRequest& request = line.first;
    const auto as_asked = [&](std::uint64_t claim) {
      return request.memory ? std::optional(claim) : std::nullopt;
    };
    const auto entry = line.second.first(after, [&](std::uint64_t claim) {
      const auto offered = [&](DeviceIndex device) { return is_offered(device, as_asked(claim)); };
      return std::cmp_greater_equal(std::ranges::count_if(request.devices, offered), request.gpus);
    });
    if (!entry || (next && next->rank < entry->rank)) continue;
    next = {entry->rank, entry->job, request};
    next->request.memory = as_asked(entry->claim);
    next->request.process = entry->process;
    next->request.gives_way = entry->gives_way;
  }
  return next;
}

CommandScheduler::Choice CommandScheduler::choose(const Waiting& next,
                                                  std::vector<DeviceIndex> offered) {
  const CommandRequest& request = next.request;
  if (const WorkId warm = find_warm_process(request, offered); warm != WorkId{})
    return {grants_.at(warm).devices, true, warm};
  const auto fits = [&](DeviceIndex device) { return bookings_[device].fits_now(request.memory); };
  if (std::cmp_less(std::ranges::count_if(offered, fits), request.gpus)) {
    if (std::vector<DeviceIndex> cleared = make_room(next, offered); !cleared.empty())
      return {std::move(cleared), false};
    // Those that are nearest to free; as they take no new jobs, the choice stays with them.
    std::ranges::stable_sort(offered, {}, [&](DeviceIndex device) {
      return std::tuple(!fits(device), bookings_[device].jobs(),
                        !bookings_[device].is_held_alone());
    });
    offered.resize(request.gpus);
    return {std::move(offered), false};
  }

  std::erase_if(offered, std::not_fn(fits));
  if (!request.in_order_of_preference) {
    std::ranges::stable_sort(offered, {}, [&](DeviceIndex device) {
      const std::uint64_t foreign = bookings_[device].foreign_bytes();
      return std::tuple(bookings_[device].jobs(), foreign > devices_[device].memory_bytes / 4,
                        -devices_[device].peak_gflops, foreign / (256 * kMiB),
                        kernels_.worker(device).has_context());
    });
    offered = closest_devices(offered, request.gpus, distances_);
  }
  offered.resize(request.gpus);

  bool ready = true;
  for (const DeviceIndex device : offered) {
    const WorkerTrack& worker = kernels_.worker(device);
    if (!worker.has_context() || bookings_[device].fits_beside_worker(request.memory)) continue;
    ready = false;
    if (worker.tiles().empty()) kernels_.kill_worker(device, {});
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
  Room room;
  for (const DeviceBooking& booking : bookings_) room.devices.push_back(booking.vacated());
  std::map<std::uint32_t, std::uint32_t> cores_taken;
  for (const WorkId job : running) {
    const auto grant = grants_.find(job);
    if (grant == grants_.end()) continue;
    const Grant& held = grant->second;
    for (const DeviceIndex device : held.devices) room.devices[device].book(held.memory);
    if (held.devices.empty() && ++cores_taken[held.depth] >= limits_.jobs_without_device)
      room.full_depths.insert(held.depth);
  }
  return room;
}

bool CommandScheduler::Room::admits(const CommandRequest& request) const {
  if (request.gpus == 0) return !full_depths.contains(request.depth);
  const auto fits = [&](DeviceIndex device) { return devices[device].fits_now(request.memory); };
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
