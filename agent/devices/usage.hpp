// Whose is the memory that NVML shows on a device.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"
#include "gpuherd/model/scheduling/node_spec.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {

// A running command, or the warm process of a call that has ended. Every process below its keeper
// is its own.
struct RunningCommand {
  Attempt attempt;
  std::int32_t keeper_pid = 0;
  std::vector<DeviceIndex> devices;
  std::optional<std::uint64_t> memory;
  WorkId work;
  std::string name;
  Time process_since;
  bool is_for_mps = false;
};

struct Account {
  DeviceUsage usage;
  std::uint64_t our_bytes = 0;
  std::map<std::int32_t, std::uint64_t> bytes_by_keeper;
  std::vector<GpuProcess> strangers;  // those that can be seen, and seem to do work
  std::map<std::int32_t, std::uint32_t> load_by_keeper;
  std::set<std::int32_t> keepers_outside_mps;  // with a process that is no client
};

// A program's own context is not to keep its pool off the card. Its memory still counts.
void overlook_pool_owners(DeviceSample& sample, std::span<const std::int32_t> owners);

// `worker_pid` is given if the device's worker has a context.
Account account_for(DeviceIndex device, std::uint64_t memory_bytes, const DeviceSample& sample,
                    std::span<const RunningCommand> commands,
                    std::optional<std::int32_t> worker_pid, const Settings& settings);

}  // namespace gpuherd
