#pragma once

#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/worker/cuda/driver.hpp"

namespace gpuherd::cuda {

ProbeReport probe();

// After cuInit. Creates no context.
std::vector<DeviceView> list_devices(const DeviceApi& driver);

}  // namespace gpuherd::cuda
