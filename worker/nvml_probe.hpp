#pragma once

#include "gpuherd/common/devices/device.hpp"

namespace gpuherd {

// Which cards CUDA would list for this process, with their names and addresses alone. NVML starts
// in a tenth of CUDA's time. Lists none unless the machine and the mask leave no doubt.
ProbeReport probe_nvml();

}  // namespace gpuherd
