#pragma once

#include <string>

namespace gpuherd {

// "0.1.0".
std::string version();
// "CUDA 13.0, OpenCL".
std::string built_in_back_ends();

}  // namespace gpuherd
