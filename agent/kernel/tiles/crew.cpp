#include "gpuherd/agent/kernel/tiles/crew.hpp"

namespace gpuherd {

DeviceSet despite_pauses(const KernelQueue::Entry& job, const DeviceSet& paused) {
  const DeviceSet open = job.devices & ~paused;
  return open.none() && job.begun ? job.devices : open;
}

std::uint64_t room_in_own_device(const Crew& crew, AllocationId caller, DeviceIndex device) {
  const DeviceBooking& booking = crew.node.booking(device);
  return std::max(crew.node.at(caller).slot.memory.value_or(booking.memory_bytes()),
                  booking.room_now());
}

DeviceSet usable_for(const Crew& crew, const KernelQueue::Entry& job, const KernelAccess& access) {
  DeviceSet usable = despite_pauses(job, access.paused) &
                     (access.for_all | (access.allocated & crew.devices_of(job.caller)));
  for (const auto& [device, rank] : access.reserved) {
    if (rank < job.rank) usable.reset(device);
  }
  for (DeviceIndex device = 0; device < crew.workers.size(); ++device) {
    if (!crew.workers[device].is_up() || crew.workers[device].is_in_team()) usable.reset(device);
  }
  return usable;
}

}  // namespace gpuherd
