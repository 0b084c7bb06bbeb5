#pragma once

#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/worker/opencl/api.hpp"

namespace gpuherd::opencl {

struct ListedDevice {
  cl::Device handle;
  DeviceView view;
};

// Those of every platform that the loader offers.
std::vector<ListedDevice> list_devices();

}  // namespace gpuherd::opencl
