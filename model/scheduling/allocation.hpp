// What the scheduler gives.
#pragma once

#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// That of a job is the job's WorkId.
using AllocationId = WorkId;
// A runner's position among those of the dispatcher.
using RunnerId = std::uint8_t;

// A part of one node.
struct Slot {
  NodeId node;
  std::vector<DeviceIndex> devices;
  std::optional<std::uint64_t> memory;  // on each device; without it they are held alone
  std::vector<std::uint32_t> cpus;
  Resources host;
};

// Whatever holds a device has one: a command, a pool's process, a warm process, a worker, the
// orphans of a job, and a suspended job.
struct Allocation {
  AllocationId id;
  Slot slot;
  Rank rank;
  Preemption preemption = Preemption::never;
  std::uint64_t reuse_key = 0;

  std::uint32_t depth = 0;
  Time since{};
  Time ends_by = Time::max();
  Time protected_until = Time::min();  // it gives way to nobody before then

  // A guest does not count when a device is chosen, and is revoked if its room is then needed.
  bool is_guest = false;
  AllocationId host_of_guest;  // the job that has brought it onto its own device, or 0
  // A warm allocation outlives its job, for the next one with its reuse key.
  std::optional<Time> warm_until;
  RunnerId runner = 0;  // of a warm one

  std::uint64_t packed_family = 0;  // its request's family, if that learns its memory
  bool uses_mps = false;
  bool has_shared = false;                    // another has had one of its devices at the same time
  std::optional<std::uint32_t> load_percent;  // as last seen

  bool is_idle = false;
  bool is_revoked = false;
  bool is_suspended = false;                 // it then holds only its RAM and its grant
  bool has_started_over = false;             // its job has lost work by giving way before
  std::optional<Time> expected_to_leave_by;  // once the arbiter has asked for it

  [[nodiscard]] bool has_device(DeviceIndex device) const {
    return std::ranges::count(slot.devices, device) > 0;
  }
  [[nodiscard]] bool gives_way_at(Time now) const {
    return preemption != Preemption::never && protected_until <= now;
  }
};

}  // namespace gpuherd
