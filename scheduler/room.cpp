#include "gpuherd/scheduler/room.hpp"

#include <utility>

namespace gpuherd {

Room::Room(const Node& node, const std::set<AllocationId>& lasting) : host_(node.host().total()) {
  for (DeviceIndex device = 0; device < node.device_count(); ++device)
    devices_.push_back(node.booking(device).vacated());
  std::map<std::uint32_t, std::uint32_t> jobs_without_device;
  for (const AllocationId id : lasting) {
    const Allocation* allocation = node.find(id);
    if (allocation == nullptr || allocation->is_suspended) continue;
    const Slot& slot = allocation->slot;
    host_ -= slot.host;
    for (const DeviceIndex device : slot.devices) devices_[device].book(slot.memory);
    if (slot.devices.empty() &&
        ++jobs_without_device[allocation->depth] >= node.spec().jobs_without_device)
      full_depths_.insert(allocation->depth);
  }
}

bool Room::admits(const ResourceRequest& request, const Match& match, Claim claim) const {
  if (!request.host.fits_within(host_)) return false;
  if (request.devices == 0) return !full_depths_.contains(request.depth);
  const auto fits = [&](DeviceIndex device) { return devices_[device].fits_now(claim); };
  return std::cmp_greater_equal(std::ranges::count_if(match.devices, fits), request.devices);
}

}  // namespace gpuherd
