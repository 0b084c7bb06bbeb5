// TileScheduler: which workers run a job of steps together. Each gets one tile, of all the rows;
// they divide those among themselves, and if one of them is lost, all start again.
#include <algorithm>
#include <numeric>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/dispatcher/placement/tile_scheduler.hpp"

namespace gpuherd {
namespace {

// Of the best peak rate. A slower device would hold up the first repeats, before it could be left
// out.
constexpr double kLeastUsefulSpeed = 0.1;
// Cards of one model may differ a little in their clocks.
constexpr double kAlikeInSpeed = 0.9;

}  // namespace

bool TileScheduler::may_fit_in_time(const Job& job) const {
  return job.request.team->fits(
      rooms_on(bookings_, job.request.devices, &DeviceBooking::room_for_team_in_time));
}

// The fastest that the widest step can fill, and as many more as its arrays need. None if they do
// not fit.
std::vector<DeviceIndex> TileScheduler::choose_team(const TeamRequest& request,
                                                    const DeviceSet& usable) const {
  const std::vector<std::uint64_t> rooms =
      rooms_on(bookings_, usable, &DeviceBooking::room_for_team);
  std::vector<DeviceIndex> candidates;
  for (DeviceIndex device = 0; device < rooms.size(); ++device) {
    if (rooms[device] > 0 && request.memory.share_within(rooms[device]) > 0)
      candidates.push_back(device);
  }
  std::ranges::stable_sort(candidates, {}, [&](DeviceIndex device) {
    return std::pair(-devices_[device].peak_gflops, bookings_[device].jobs());
  });
  std::vector<DeviceIndex> members;
  std::vector<std::uint64_t> their_rooms;
  std::uint64_t threads = 0;
  for (const DeviceIndex device : candidates) {
    threads += devices_[device].resident_threads;
    const bool helps =
        threads <= request.threads && members.size() < request.blocks &&
        devices_[device].peak_gflops >= kLeastUsefulSpeed * devices_[candidates[0]].peak_gflops;
    if (members.size() == kMaxTeam || (!helps && request.fits(their_rooms))) break;
    members.push_back(device);
    their_rooms.push_back(rooms[device]);
  }
  if (!request.fits(their_rooms)) return {};

  // Any that are as fast and as roomy would do, and some may have NVLink between them.
  const double slowest = devices_[members.back()].peak_gflops;
  if (devices_[members.front()].peak_gflops * kAlikeInSpeed <= slowest) {
    const std::uint64_t least_room =
        std::min(std::ranges::max(their_rooms), request.memory.everything);
    std::erase_if(candidates, [&](DeviceIndex device) {
      return std::ranges::count(members, device) == 0 &&
             (devices_[device].peak_gflops < kAlikeInSpeed * slowest || rooms[device] < least_room);
    });
    members = closest_devices(candidates, members.size(), distances_);
  }
  std::ranges::sort(members);
  return in_a_chain(std::move(members), distances_);
}

// After a crash, without that device. But a team does not shrink to one for that, on which a kernel
// that reaches too far would pass.
std::vector<DeviceIndex> TileScheduler::choose_team_for(const Job& job, DeviceSet usable) const {
  const TeamRequest& request = *job.request.team;
  std::vector<DeviceIndex> members = choose_team(request, usable);
  const Piece& piece = job.lost.back();
  if (piece.crashes == 0 || !piece.died_on) return members;
  std::vector<DeviceIndex> others = choose_team(request, usable.reset(*piece.died_on));
  return others.size() >= std::min<std::size_t>(members.size(), 2) ? others : members;
}

void TileScheduler::form_teams(KernelAccess& access, Time now) {
  DeviceSet unclaimed;
  for (DeviceIndex device = 0; device < workers_.size(); ++device)
    unclaimed[device] = !workers_[device].is_in_team();
  for (auto next = waiting_teams_.begin(); next != waiting_teams_.end() && unclaimed.any();) {
    Job& job = jobs_.at((next++)->second);
    const std::vector<DeviceIndex> members =
        choose_team_for(job, usable_for(job.entry(), access) & unclaimed);
    if (members.empty()) {
      const bool lacks_memory = !job.request.team->fits(
          rooms_on(bookings_, job.request.devices, &DeviceBooking::room_for_team));
      if (lacks_memory && !short_of_memory_) short_of_memory_ = job.entry();
      if (may_fit_in_time(job)) unclaimed &= ~job.request.devices;
      continue;
    }
    bool is_ready = access.may_book;
    for (const DeviceIndex device : members) {
      unclaimed.reset(device);
      access.claims.emplace_back(device, job.rank);
      is_ready &= workers_[device].is_idle();
      queue_.for_each_line([&](const DeviceSet& devices, Rank rank) {
        is_ready &= !devices[device] || job.rank < rank;
      });
    }
    if (is_ready) start_team(job, members, now);
  }
}

// Each books room for all rows if it has that, so that they can be divided in any way.
void TileScheduler::start_team(Job& job, const std::vector<DeviceIndex>& members, Time now) {
  const TeamMemory& memory = job.request.team->memory;
  const std::uint64_t wanted = memory.everything + (members.size() > 1 ? memory.largest : 0);
  const auto team = std::make_shared<std::vector<TeamMember>>();
  for (const DeviceIndex device : members) {
    team->push_back({static_cast<std::uint64_t>(devices_[device].peak_gflops) + 1,
                     std::min(wanted, bookings_[device].room_for_team())});
  }
  dequeue(job);
  job.begun = true;
  job.shares.clear();
  const Piece piece = std::exchange(job.lost, {}).back();
  for (std::uint32_t member = 0; member < members.size(); ++member) {
    const DeviceIndex device = members[member];
    bookings_[device].book_team((*team)[member].room);
    workers_[device].send(
        {.tile = ++last_tile_, .job = job.id, .piece = piece, .team = team, .member = member}, now,
        decisions_);
    ++job.tiles_out;
    start_clock(device, now);
  }
}

void TileScheduler::on_member_lost(Job& job, const Piece& piece, Time now) {
  if (!job.lost.empty()) return;
  job.lost.push_back(piece);
  for (WorkerTrack& worker : workers_) worker.drop(job.id, false, now, decisions_);
}

std::optional<std::string> TileScheduler::why_team_waits(WorkId id) const {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return std::nullopt;
  const Job& job = found->second;
  if (!job.request.team) return std::nullopt;
  if (!job.queued) return "";
  const std::vector<std::uint64_t> rooms =
      rooms_on(bookings_, job.request.devices, &DeviceBooking::room_for_team);
  if (job.request.team->fits(rooms)) return "waits for its turn";
  return fmt::format("its arrays need {}; its devices have {} free{}",
                     format_size(job.request.team->memory.everything),
                     format_size(std::accumulate(rooms.begin(), rooms.end(), std::uint64_t{0})),
                     may_fit_in_time(job) ? "" : ", as other programs hold the rest");
}

}  // namespace gpuherd
