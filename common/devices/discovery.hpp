// A machine's devices, and which of them a caller may and should use.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "gpuherd/common/devices/probes.hpp"

namespace gpuherd {

inline constexpr const char* kNoDeviceFound =
    "no device found; install a GPU driver, or pocl-opencl-icd to run on the CPU";

// A device has the same index and id in both.
struct Discovery {
  Inventory machine;  // without any visibility mask
  Inventory visible;
};

// Without persistence mode, a driver takes seconds to start each card. `usual` is for up to four.
std::chrono::milliseconds time_for_cards(std::chrono::milliseconds usual, std::size_t cards);

// If a GPU's driver fails or is too slow, it is asked once more, with twice the time.
Discovery discover_machine(const Environment& environment, std::chrono::milliseconds time_limit);

// The devices that a process with `environment` sees.
inline Inventory discover_devices(const Environment& environment,
                                  std::chrono::milliseconds time_limit) {
  return discover_machine(environment, time_limit).visible;
}

// The same, for a caller that needs only their identities, and no CPU where there is a GPU.
Inventory identify_devices(const Environment& environment, std::chrono::milliseconds time_limit);

struct DeviceChoice {
  std::vector<Device> devices;
  std::vector<std::string> notices;
  bool may_lack_some = false;  // since the driver of a GPU has failed
};

// The usable devices among `names`. Without names: every GPU, or CPUs where there is none and no
// broken driver may be hiding one.
DeviceChoice choose_devices(const Inventory& inventory, const std::vector<std::string>& names);

}  // namespace gpuherd
