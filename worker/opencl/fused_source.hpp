// A fused kernel for OpenCL; see kFused.
#pragma once

#include <string>
#include <vector>

#include "gpuherd/worker/compiled_kernel.hpp"

namespace gpuherd::opencl {

inline constexpr const char* kFusedEntry = "gpuherd_fused";

// With a kernel of that name, which calls `entry` for each job of a table. OpenCL has no addresses
// on the host, so it also takes one buffer, and the table has the offsets of the arrays in that.
std::string fused(const std::string& source, const std::string& entry,
                  const std::vector<CompiledParameter>& parameters);

}  // namespace gpuherd::opencl
