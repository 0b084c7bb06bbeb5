// The checks that start programs on the devices.
#pragma once

#include "gpuherd/cli/doctor/findings.hpp"
#include "gpuherd/client/queue.hpp"

namespace gpuherd {

void check_command(Queue& queue, const Device& device, Findings& findings);
// For a device of CUDA's.
void check_mps(Queue& queue, const Device& device, Findings& findings);
// Either all of the devices are CUDA's, or none is.
void check_packing(Queue& queue, const std::vector<Device>& devices, Findings& findings);
// For CUDA's devices.
void check_ranks(const std::vector<Device>& devices, Findings& findings);

}  // namespace gpuherd
