// The vendors' variables that hide devices from a process.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

inline constexpr std::array kMaskVariables{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                           "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
                                           "ZE_AFFINITY_MASK"};

// Those variables of `environment` that decide which devices it sees; none if it sees all.
Environment visibility_mask(const Environment& environment);
Environment with_mask(Environment environment, const Environment& mask);

// AMD's OpenCL ignores the variables that HIP programs obey. This has it obey them too, except for
// a mask that leaves nothing, which it cannot be told.
Environment with_hip_mask_for_opencl(Environment environment);
bool hides_all_from_hip(const Environment& mask);

// Whether the mask names an AMD or Intel card by its number, for cards that nothing else tells
// apart.
bool is_left_by_number(const Environment& mask, const Device& device);

// Leaves a program only `devices`, in this order. `by_uuid` spares NVIDIA's cards the indices,
// which more programs can parse.
void show_only(Environment& environment, const std::vector<const Device*>& devices, bool by_uuid);

}  // namespace gpuherd
