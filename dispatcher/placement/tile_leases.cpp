// TileScheduler: when a client gets a device on lease, and when that is taken back.
//
// The scheduler cannot see the jobs in a ring. So a device is leased only while there is nothing to
// decide, which is when all other work for it is short and has the same priority. Once a lease has
// ended, what was left in its ring becomes ordinary jobs.
#include <algorithm>

#include "gpuherd/dispatcher/placement/tile_scheduler.hpp"

namespace gpuherd {

bool TileScheduler::has_leases() const {
  return std::ranges::any_of(workers_,
                             [](const WorkerTrack& worker) { return worker.lease().has_value(); });
}

bool TileScheduler::fits_beside_lease(const Job& job, DeviceIndex device,
                                      std::int32_t priority) const {
  return job.rank.priority == priority && is_short(job, device);
}

void TileScheduler::offer_lease(const Job& job, DeviceIndex device, Time now) {
  WorkerTrack& worker = workers_[device];
  const std::int32_t priority = job.rank.priority;
  if (job.outcome != JobState::succeeded || !fits_beside_lease(job, device, priority)) return;
  const bool begins = open_to_leases_[device] && worker.may_begin_lease(now) &&
                      std::ranges::all_of(worker.tiles(), [&](const SentTile& sent) {
                        const Job* other = find(sent.job);
                        return other != nullptr && fits_beside_lease(*other, device, priority);
                      });
  if (begins) worker.begin_lease({++last_tile_, job.request.lessee, priority, open_to_leases_});
  const std::optional<Lease>& lease = worker.lease();
  if (!lease || lease->recalled_at || lease->lessee != job.request.lessee ||
      lease->priority != priority)
    return;
  const auto devices = static_cast<std::uint32_t>((job.request.devices & lease->choice).count());
  decisions_.emplace_back(LeaseForm{device, lease->id, begins, job.id, devices});
}

void TileScheduler::recall_closed_leases(const KernelAccess& access, Time now) {
  open_to_leases_ = ~(access.paused | access.barred);
  for (const auto& [device, rank] : access.claims) open_to_leases_.reset(device);
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    if (!workers_[device].is_up() || workers_[device].is_in_team()) open_to_leases_.reset(device);
  }
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    const std::optional<Lease>& lease = workers_[device].lease();
    // Its client must also learn that there are more devices to be had.
    if (lease && (!open_to_leases_[device] || (open_to_leases_ & ~lease->choice).any()))
      workers_[device].recall_lease(false, now, decisions_);
  }
}

DeviceSet TileScheduler::recall_leases_for(const Job& job, const DeviceSet& usable, Time now) {
  DeviceSet recalled;
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    const std::optional<Lease>& lease = workers_[device].lease();
    recalled[device] = usable[device] && lease && !fits_beside_lease(job, device, lease->priority);
    if (recalled[device]) workers_[device].recall_lease(false, now, decisions_);
  }
  return recalled;
}

}  // namespace gpuherd
