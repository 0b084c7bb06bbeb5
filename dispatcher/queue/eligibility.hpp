// Which devices a job can run on. Each function throws if there are none, and says why.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/dispatcher/placement/requests.hpp"
#include "gpuherd/model/jobs/job_record.hpp"
#include "gpuherd/model/jobs/kernel_needs.hpp"
#include "gpuherd/model/jobs/launch.hpp"

namespace gpuherd {

// By identity; nothing where there is no mask.
using VisibleDevices = std::optional<std::vector<std::string>>;

std::vector<DeviceSpec> specs_of(const std::vector<Device>& devices);

// Of the devices that users name. "all" stays as it is, since it gives no order of preference.
std::vector<std::string> identities_of(const std::vector<Device>& devices,
                                       const std::vector<std::string>& names);

// Those among `wanted` (none for the usual ones) that are here, visible and of that model.
std::vector<DeviceIndex> allowed_devices(const std::vector<Device>& devices,
                                         const std::vector<std::string>& wanted,
                                         const VisibleDevices& visible,
                                         const std::string& model = "",
                                         Purpose purpose = Purpose::kernels);

// The same for calls of one submitter that may share a warm process. Empty for a command.
std::string process_terms(const CommandWork& work);

// What it holds while it runs, whether or not it could be given that now.
CommandRequest holdings_of(const JobSpec& job, const SubmissionRecord& origin,
                           std::chrono::milliseconds usual_grace);
// Adds the devices that it may use.
CommandRequest command_request(const std::vector<Device>& devices, const HostSpec& host,
                               const JobSpec& job, const SubmissionRecord& origin,
                               std::chrono::milliseconds usual_grace);

// Devices that cannot round correctly are used only where there is no other.
DeviceSet kernel_devices(const std::vector<Device>& devices,
                         const std::vector<DeviceIndex>& allowed, const KernelNeeds& needs);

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
