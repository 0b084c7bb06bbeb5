#include "gpuherd/agent/kernel/tiles/team_handout.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/scheduler/closest_devices.hpp"

namespace gpuherd {
namespace {

// Of the best peak rate. A slower device would hold up the first repeats, before it could be left
// out.
constexpr double kLeastUsefulSpeed = 0.1;
// Cards of one model may differ a little in their clocks.
constexpr double kAlikeInSpeed = 0.9;

}  // namespace

std::uint64_t room_beside_worker(std::uint64_t free_bytes, std::uint64_t device_bytes) {
  return free_bytes - std::min({free_bytes, kGuestBytes, device_bytes / 8});
}

std::vector<std::uint64_t> TeamHandout::rooms_now(const KernelRequest& request,
                                                  const DeviceSet& devices) const {
  const DeviceSet own = crew_.devices_of(request.caller);
  std::vector<std::uint64_t> rooms(crew_.workers.size());
  for (DeviceIndex device = 0; device < rooms.size(); ++device) {
    if (!devices[device] || crew_.workers[device].is_in_team()) continue;
    const DeviceBooking& booking = crew_.node.booking(device);
    std::uint64_t free = booking.room_now();
    if (own[device]) {
      free = room_in_own_device(crew_, request.caller, device);
    } else if (crew_.node.grants().shared()[device]) {
      const GrantBook::Grant* grant = crew_.node.grants().for_guest_on(device);
      free = grant != nullptr ? std::min(free, grant->memory.value_or(free)) : 0;
    }
    rooms[device] = room_beside_worker(free, booking.memory_bytes());
  }
  return rooms;
}

bool TeamHandout::fits_now(const KernelJob& job) const {
  return job.request.team->fits(rooms_now(job.request, job.request.devices));
}

bool TeamHandout::fits_in_time(const KernelJob& job) const {
  std::vector<std::uint64_t> rooms;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const DeviceBooking& booking = crew_.node.booking(device);
    if (job.request.devices[device])
      rooms.push_back(room_beside_worker(booking.room_in_time(), booking.memory_bytes()));
  }
  return job.request.team->fits(rooms);
}

// It asks for one device with room for all of it, or else for as few whole ones as will do.
std::optional<ResourceRequest> TeamHandout::request_for(const KernelJob& job,
                                                        const DeviceSet& devices) const {
  const auto size_of = [&](DeviceIndex device) {
    return crew_.node.booking(device).room_in_time();
  };
  std::vector<DeviceIndex> choice;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    if (devices[device] && size_of(device) > 0) choice.push_back(device);
  }
  // A team that other people's programs keep out reserves nothing.
  if (choice.empty() || !fits_in_time(job)) return std::nullopt;
  std::ranges::stable_sort(choice, std::greater(), size_of);

  ResourceRequest request{.is_elastic = true};
  const TeamMemory& memory = job.request.team->memory;
  if (const std::uint64_t for_all_rows = memory.everything + memory.largest + kGuestBytes;
      for_all_rows <= size_of(choice[0]) / 10 * 9) {
    request.memory = for_all_rows;
  } else {
    // A desktop may have some of a card.
    const auto share_on = [&](std::uint64_t size) {
      return memory.share_within(room_beside_worker(size - (size / 32), size));
    };
    while (request.devices < choice.size() &&
           request.devices * share_on(size_of(choice[request.devices - 1])) < 1)
      ++request.devices;
    const std::uint64_t least = size_of(choice[request.devices - 1]);
    std::erase_if(choice, [&](DeviceIndex device) { return size_of(device) < least; });
    const auto is_in_use = [&](DeviceIndex device) {
      return !crew_.node.booking(device).fits_in_time(std::nullopt);
    };
    if (std::ranges::any_of(choice, is_in_use)) request.memory = least;
  }
  request.where = pinned_to(crew_.node.id(), std::move(choice));
  return request;
}

// The fastest that the widest step can fill, and as many more as its arrays need. None if they do
// not fit.
std::vector<DeviceIndex> TeamHandout::choose_team(const KernelRequest& job,
                                                  const DeviceSet& usable) const {
  const TeamRequest& request = *job.team;
  const std::vector<std::uint64_t> rooms = rooms_now(job, usable);
  std::vector<DeviceIndex> candidates;
  for (DeviceIndex device = 0; device < rooms.size(); ++device) {
    if (rooms[device] > 0 && request.memory.share_within(rooms[device]) > 0)
      candidates.push_back(device);
  }
  std::ranges::stable_sort(candidates, {}, [&](DeviceIndex device) {
    return std::pair(-crew_.peak_gflops(device), crew_.node.booking(device).jobs());
  });
  std::vector<DeviceIndex> members;
  std::vector<std::uint64_t> their_rooms;
  std::uint64_t threads = 0;
  for (const DeviceIndex device : candidates) {
    threads += crew_.device(device).view().resident_threads;
    const bool helps =
        threads <= request.threads && members.size() < request.blocks &&
        crew_.peak_gflops(device) >= kLeastUsefulSpeed * crew_.peak_gflops(candidates[0]);
    if (members.size() == kMaxTeam || (!helps && request.fits(their_rooms))) break;
    members.push_back(device);
    their_rooms.push_back(rooms[device]);
  }
  if (!request.fits(their_rooms)) return {};

  // Any that are as fast and as roomy would do, and some may have NVLink between them.
  const double slowest = crew_.peak_gflops(members.back());
  if (crew_.peak_gflops(members.front()) * kAlikeInSpeed <= slowest) {
    const std::uint64_t least_room =
        std::min(std::ranges::max(their_rooms), request.memory.everything);
    std::erase_if(candidates, [&](DeviceIndex device) {
      return std::ranges::count(members, device) == 0 &&
             (crew_.peak_gflops(device) < kAlikeInSpeed * slowest || rooms[device] < least_room);
    });
    members = closest_devices(candidates, members.size(), crew_.node.distances());
  }
  std::ranges::sort(members);
  return in_a_chain(std::move(members), crew_.node.distances());
}

// After a crash, without that device. But a team does not shrink to one for that, on which a kernel
// that reaches too far would pass.
std::vector<DeviceIndex> TeamHandout::choose_team_for(const KernelJob& job,
                                                      DeviceSet usable) const {
  const KernelRequest& request = job.request;
  std::vector<DeviceIndex> members = choose_team(request, usable);
  const Piece& piece = job.lost.back();
  if (piece.crashes == 0 || !piece.died_on) return members;
  std::vector<DeviceIndex> others = choose_team(request, usable.reset(*piece.died_on));
  return others.size() >= std::min<std::size_t>(members.size(), 2) ? others : members;
}

void TeamHandout::form_teams(KernelAccess& access, Time now) {
  DeviceSet unreserved;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device)
    unreserved[device] = !crew_.workers[device].is_in_team();
  for (auto next = jobs_.waiting_teams().begin();
       next != jobs_.waiting_teams().end() && unreserved.any();) {
    KernelJob& job = jobs_.at((next++)->second);
    const std::vector<DeviceIndex> members =
        choose_team_for(job, usable_for(crew_, job.entry(), access) & unreserved);
    if (members.empty()) {
      if (fits_in_time(job)) unreserved &= ~job.request.devices;
      continue;
    }
    // While nobody knows how much memory is free, none is booked.
    bool is_ready = crew_.node.hold(Node::Hold::stale_usage).empty();
    for (const DeviceIndex device : members) {
      unreserved.reset(device);
      access.reserved.emplace_back(device, job.rank);
      is_ready &= crew_.workers[device].is_idle();
      jobs_.queue().for_each_line([&](const KernelQueue::Entry& other) {
        is_ready &= !other.devices[device] || job.rank < other.rank;
      });
    }
    if (is_ready) start_team(job, members, now);
  }
}

// Each books room for all rows if it has that, so that they can be divided in any way.
void TeamHandout::start_team(KernelJob& job, const std::vector<DeviceIndex>& members, Time now) {
  const TeamMemory& memory = job.request.team->memory;
  const std::uint64_t wanted = memory.everything + (members.size() > 1 ? memory.largest : 0);
  const std::vector<std::uint64_t> rooms = rooms_now(job.request, job.request.devices);
  const auto team = std::make_shared<std::vector<TeamMember>>();
  for (const DeviceIndex device : members) {
    team->push_back({static_cast<std::uint64_t>(crew_.peak_gflops(device)) + 1,
                     std::min(wanted, rooms[device])});
  }
  jobs_.dequeue(job);
  job.begun = true;
  job.shares.clear();
  const Piece piece = std::exchange(job.lost, {}).back();
  for (std::uint32_t member = 0; member < members.size(); ++member) {
    const DeviceIndex device = members[member];
    Allocation allocation = crew_.node.remove(crew_.node.guest_id(device));
    allocation.is_guest = allocation.is_idle = false;
    allocation.preemption = Preemption::never;
    allocation.rank = job.rank;
    allocation.slot.memory =
        (*team)[member].room + std::min(kGuestBytes, crew_.node.booking(device).memory_bytes() / 8);
    crew_.node.add(std::move(allocation));
    crew_.workers[device].send(
        {.tile = ++crew_.last_tile, .job = job.id, .piece = piece, .team = team, .member = member},
        now, crew_.orders);
    ++job.tiles_out;
    jobs_.start_clock(device, now);
  }
}

std::string TeamHandout::explain(const KernelJob& job) const {
  const std::vector<std::uint64_t> rooms = rooms_now(job.request, job.request.devices);
  if (job.request.team->fits(rooms)) return "waits for its turn";
  return fmt::format("its arrays need {}; its devices have {} free{}",
                     format_size(job.request.team->memory.everything),
                     format_size(std::accumulate(rooms.begin(), rooms.end(), std::uint64_t{0})),
                     fits_in_time(job) ? "" : ", as other programs hold the rest");
}

}  // namespace gpuherd
