// What an OpenCL kernel takes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpuherd/worker/compiled_kernel.hpp"
#include "gpuherd/worker/opencl/api.hpp"

namespace gpuherd::opencl {

// Builds the kernel's source with that text after it.
using BuildWith = std::function<cl::Program(const std::string&)>;

// The driver tells types as the source names them, so the compiler is asked what stands behind the
// user's own names.
std::vector<CompiledParameter> parameters_of(const cl::Kernel& kernel, const cl::Device& device,
                                             const BuildWith& build_with);

}  // namespace gpuherd::opencl
