#pragma once

#include <string>

#include "gpuherd/common/devices/device.hpp"

namespace gpuherd::opencl {

ProbeReport probe(const std::string& library);

}  // namespace gpuherd::opencl
