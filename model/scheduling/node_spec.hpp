#pragma once

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// What a node offers.
struct NodeSpec {
  std::string name;
  std::vector<Device> devices;
  std::vector<std::uint32_t> cpus;
  std::uint64_t ram = 0;
  std::uint32_t jobs_per_device = 16;
  std::uint32_t jobs_without_device = 1;
  Time ends_at = Time::max();  // a job with a time limit starts only if it will have ended by then

  std::string pool;  // the name of the Slurm entry that it comes from, if any
                     // Unless 0, it only shows what up to so many nodes of a pool will be like, and
                     // is never open.
  std::uint32_t pattern_for = 0;
  Seconds longest_job = Seconds::max();
  // For a pattern, until one of its nodes has been seen: how many devices they may have.
  std::optional<std::uint32_t> unseen_devices;

  [[nodiscard]] Resources resources() const { return {{cpus.size(), ram}}; }
};

// What NVML shows on a device beyond the allocations.
struct DeviceUsage {
  std::uint64_t foreign_bytes = 0;
  bool in_use = false;             // by another program, or by a job that was not given it
  std::uint64_t excess_bytes = 0;  // taken by our jobs above their claims
  std::uint64_t guest_bytes = 0;
  std::string occupant;  // who is most to blame for either of the first two, where that is known
  std::optional<bool> exclusive;

  bool operator==(const DeviceUsage&) const = default;
};

}  // namespace gpuherd
