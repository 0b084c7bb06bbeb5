#pragma once

#include "gpuherd/cli/doctor/findings.hpp"
#include "gpuherd/common/devices/discovery.hpp"

namespace gpuherd {

// What the drivers list, and what NVIDIA's allows: its compiler, MPS and suspension.
void check_drivers(const Inventory& inventory, Findings& findings);

}  // namespace gpuherd
