#pragma once

#include "gpuherd/agent/kernel/tiles/kernel_queue.hpp"
#include "gpuherd/agent/kernel/tiles/rate_book.hpp"
#include "gpuherd/agent/kernel/tiles/worker_track.hpp"
#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

// The workers of a node, as all parts of the tile scheduler see them.
struct Crew {
  Node& node;
  std::vector<WorkerTrack> workers;
  RateBook rates;
  TileOrders orders;
  TileId last_tile;

  [[nodiscard]] const Device& device(DeviceIndex index) const { return node.spec().devices[index]; }
  [[nodiscard]] double peak_gflops(DeviceIndex index) const {
    return device(index).view().peak_gflops();
  }
  [[nodiscard]] bool has_tiles_out() const {
    return std::ranges::any_of(workers,
                               [](const WorkerTrack& worker) { return !worker.tiles().empty(); });
  }
  // The devices of the running job that has asked for a kernel. One in exclusive mode could take no
  // worker beside that job.
  [[nodiscard]] DeviceSet devices_of(AllocationId caller) const {
    DeviceSet own;
    const Allocation* allocation = caller != AllocationId{} ? node.find(caller) : nullptr;
    if (allocation == nullptr || allocation->is_suspended) return own;
    for (const DeviceIndex index : allocation->slot.devices)
      own[index] = !node.booking(index).is_exclusive();
    return own;
  }
};

// Which devices kernel jobs may use in this decision.
struct KernelAccess {
  DeviceSet allocated;
  DeviceSet for_all;  // those of them that no job has alone
  DeviceSet paused;   // still open to a job that has begun and has no other
  std::vector<std::pair<DeviceIndex, Rank>> reserved;  // for a team, and closed to jobs behind it
};

// The memory that a job's kernel may take on that job's own device: what the job has claimed, or
// what is free beside that.
std::uint64_t room_in_own_device(const Crew& crew, AllocationId caller, DeviceIndex device);

DeviceSet usable_for(const Crew& crew, const KernelQueue::Entry& job, const KernelAccess& access);
// Those of its devices that pauses leave to a job.
DeviceSet despite_pauses(const KernelQueue::Entry& job, const DeviceSet& paused);

}  // namespace gpuherd
