// Finds devices by the names that users give them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/devices/device_index.hpp"

namespace gpuherd {

// By id in any usual spelling, UUID or a unique prefix of one, or index. The error lists the
// devices that exist.
DeviceIndex find_device(const std::vector<Device>& devices, std::string_view name);
// In the order of `names` and without repeats; "all" stands for every device.
std::vector<DeviceIndex> find_devices(const std::vector<Device>& devices,
                                      const std::vector<std::string>& names);

// Whether that is a part of its name, in any case. A number counts whole: an A100 is no "A10".
bool is_of_model(const Device& device, std::string_view model);

enum class Purpose : std::uint8_t { kernels, programs };

// Those of `candidates` that work gets when it names no device. A CPU stands back for any GPU. For
// programs, which would fail on them, so do integrated GPUs and emulators for a discrete one.
std::vector<DeviceIndex> first_choices(const std::vector<Device>& devices,
                                       std::vector<DeviceIndex> candidates, Purpose purpose);

// The usable device with the highest peak rate; a CPU only where there is nothing else.
std::optional<DeviceIndex> fastest_device(const std::vector<Device>& devices);

}  // namespace gpuherd
