#pragma once

#include "gpuherd/worker/backend.hpp"

namespace gpuherd::opencl {

std::unique_ptr<Backend> open_backend(const DeviceView& view, std::uint64_t most_blocks_per_row);

}  // namespace gpuherd::opencl
