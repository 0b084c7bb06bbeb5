// Turns the drivers' views into one list of cards, each with an id of its own.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/common/devices/device.hpp"

namespace gpuherd {

// As nvidia-smi prints it. Nothing for all zeros, which some drivers give for every device.
std::optional<std::string> format_uuid(const std::array<std::uint8_t, 16>& bytes, Vendor vendor,
                                       std::string_view device_name);
// Lower case and without "GPU-" or "MIG-", for comparing.
std::string bare_uuid(std::string_view uuid);

// In PCI order, devices without an address last.
std::vector<Device> merge_views(std::vector<DeviceView> views);

// The device in `devices` that is the same card as `wanted`, which another enumeration found.
const Device* find_same_card(const std::vector<Device>& devices, const Device& wanted);

}  // namespace gpuherd
