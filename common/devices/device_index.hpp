#pragma once

#include <cstddef>

namespace gpuherd {

// A device's position in its node's list.
using DeviceIndex = std::size_t;

}  // namespace gpuherd
