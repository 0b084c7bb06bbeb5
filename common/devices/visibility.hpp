// The vendors' variables that hide devices from a process.
#pragma once

#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/posix/environment.hpp"

namespace gpuherd {

// Those variables of `environment` that decide which devices it sees; none if it sees all.
Environment visibility_mask(const Environment& environment);
Environment with_mask(Environment environment, const Environment& mask);

// Leaves a program only `devices`, in this order. `by_uuid` spares NVIDIA's cards the indices,
// which more programs can parse.
void show_only(Environment& environment, const std::vector<const Device*>& devices, bool by_uuid);

}  // namespace gpuherd
