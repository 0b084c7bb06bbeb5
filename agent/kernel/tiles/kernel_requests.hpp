// Which devices a kernel job can run on. Each function throws if there are none, and says why.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/agent/kernel/tiles/kernel_task.hpp"
#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/model/jobs/job_record.hpp"
#include "gpuherd/model/jobs/kernel_needs.hpp"
#include "gpuherd/model/jobs/launch.hpp"

namespace gpuherd {

DeviceSet kernel_devices(const std::vector<Device>& devices, const Constraints& where);

// Those of `able` that can hold that much at once.
DeviceSet with_room_for_all(const std::vector<Device>& devices, const DeviceSet& able,
                            std::uint64_t bytes, Split split);

// Throws, with the sizes, if the arrays of steps would not fit on these devices even if they were
// idle.
void check_team_fits(const std::vector<Device>& devices, const DeviceSet& able,
                     const TeamMemory& memory, bool could_be_split = false);

KernelRequest kernel_request(const std::vector<Device>& devices, DeviceSet able,
                             const Launch& launch, const KernelNeeds& needs,
                             std::optional<std::chrono::milliseconds> timeout);

}  // namespace gpuherd
