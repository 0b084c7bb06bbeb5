// Enumerates without loading a driver: each is asked by a short-lived probe of its own, so that one
// that crashes or hangs costs only its own devices.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

inline constexpr const char* kNoDeviceFound =
    "no device found; install a GPU driver, or pocl-opencl-icd to run on the CPU";

struct Inventory {
  std::vector<Device> devices;
  std::vector<std::string> problems;
  bool gpu_driver_broken = false;
};

// The devices that a process with `environment` sees.
Inventory discover_devices(const Environment& environment, std::chrono::milliseconds time_limit);

// Makes the OpenCL loader of a child process load this driver alone.
void use_only_opencl_driver(Environment& environment, const std::string& library);

struct DeviceChoice {
  std::vector<Device> devices;
  std::vector<std::string> notices;
};

// The usable devices among `names`. Without names: every GPU, or CPUs where there is none and no
// broken driver may be hiding one.
DeviceChoice choose_devices(const Inventory& inventory, const std::vector<std::string>& names);

}  // namespace gpuherd
