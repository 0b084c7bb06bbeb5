#include "gpuherd/agent/kernel/tiles/lease_policy.hpp"

#include <algorithm>

namespace gpuherd {

bool LeasePolicy::fits_beside_lease(const KernelJob& job, DeviceIndex device,
                                    std::int32_t priority) const {
  return job.rank.priority == priority && jobs_.is_short(job, device);
}

void LeasePolicy::offer_lease(const KernelJob& job, DeviceIndex device, Time now) {
  WorkerTrack& worker = crew_.workers[device];
  const std::int32_t priority = job.rank.priority;
  if (job.outcome != JobState::succeeded || !fits_beside_lease(job, device, priority)) return;
  const bool begins = open_to_leases_[device] && worker.may_begin_lease(now) &&
                      std::ranges::all_of(worker.tiles(), [&](const SentTile& sent) {
                        const KernelJob* other = jobs_.find(sent.job);
                        return other != nullptr && fits_beside_lease(*other, device, priority);
                      });
  if (begins)
    worker.begin_lease({++crew_.last_tile, job.request.lessee, priority, open_to_leases_});
  const std::optional<Lease>& lease = worker.lease();
  if (!lease || lease->recalled_at || lease->lessee != job.request.lessee ||
      lease->priority != priority)
    return;
  const auto devices = static_cast<std::uint32_t>((job.request.devices & lease->choice).count());
  crew_.orders.emplace_back(LeaseForm{device, lease->id, begins, job.id, devices});
}

void LeasePolicy::recall_closed_leases(const KernelAccess& access, Time now) {
  open_to_leases_ = access.for_all & ~access.paused;
  // A worker that has no allocation yet would get one.
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const DeviceState& state = crew_.node.device(device);
    if (state.guest == nullptr && state.why_set_aside().empty() &&
        !crew_.node.grants().shared()[device])
      open_to_leases_[device] = !access.paused[device] && state.booking.fits_guest(kGuestBytes);
  }
  for (const auto& [device, rank] : access.reserved) open_to_leases_.reset(device);
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    if (!crew_.workers[device].is_up() || crew_.workers[device].is_in_team())
      open_to_leases_.reset(device);
  }
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const std::optional<Lease>& lease = crew_.workers[device].lease();
    // Its client must also learn that there are more devices to be had.
    if (lease && (!open_to_leases_[device] || (open_to_leases_ & ~lease->choice).any()))
      crew_.workers[device].recall_lease(false, now, crew_.orders);
  }
}

DeviceSet LeasePolicy::recall_leases_for(const KernelJob& job, const DeviceSet& usable, Time now) {
  DeviceSet recalled;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const std::optional<Lease>& lease = crew_.workers[device].lease();
    recalled[device] = usable[device] && lease && !fits_beside_lease(job, device, lease->priority);
    if (recalled[device]) crew_.workers[device].recall_lease(false, now, crew_.orders);
  }
  return recalled;
}

}  // namespace gpuherd
