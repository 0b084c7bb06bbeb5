// Compares what a job has written with what an unsplit run has left on the device.
#pragma once

#include "gpuherd/worker/mover.hpp"

namespace gpuherd {

// `is_rounded` if the order of float sums went into it. Throws an Error that names the first
// difference, by the mover's next `finish`.
void verify_array(Mover& mover, const DeviceRange& unsplit, const ArrayHome& written,
                  const std::string& name, bool is_rounded);

}  // namespace gpuherd
