// Lists devices without loading a driver: each is asked by a short-lived probe of its own, so that
// one that crashes or hangs costs only its own devices.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

struct Inventory {
  std::vector<Device> devices;
  std::vector<std::string> problems;
  bool gpu_driver_broken = false;
};

// What the drivers show a process with `environment`, numbered among themselves.
Inventory probe_drivers(const Environment& environment,
                        std::chrono::steady_clock::time_point deadline);

// The same, but only NVIDIA's cards and only who they are, which is much quicker. It finds none on
// a machine that has other GPUs, or wherever CUDA itself must be asked.
Inventory probe_nvidia_cards(const Environment& environment,
                             std::chrono::steady_clock::time_point deadline);
// Stands for the library in the arguments of that probe.
inline constexpr const char* kNvmlProbe = "NVML";

// Makes the OpenCL loader of a child process load this driver alone.
void use_only_opencl_driver(Environment& environment, const std::string& library);

}  // namespace gpuherd
