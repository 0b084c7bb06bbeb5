// Where NVRTC and its headers are, as NVIDIA, Debian, conda and pip install them.
#pragma once

#include <string>
#include <vector>

#include "gpuherd/common/posix/shared_library.hpp"

namespace gpuherd::cuda {

SharedLibrary find_nvrtc();

// For the NVRTC in `folder`.
std::vector<std::string> include_folders(const std::string& folder);

}  // namespace gpuherd::cuda
