// OpenCL 1.2 through its C++ bindings, which every driver in use offers.
#pragma once

#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_TARGET_OPENCL_VERSION 120

#include <string_view>

#include <CL/opencl.hpp>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/worker/backend.hpp"

namespace gpuherd::opencl {

// Throws the kind of Error that backend.hpp has for such a result.
inline void check(cl_int result, std::string_view doing) {
  switch (result) {
    case CL_SUCCESS:
      return;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
      fail<OutOfMemory>("cannot {}: out of memory (OpenCL error {})", doing, result);
    // How drivers report an illegal access; -9999 is NVIDIA's own code for it.
    case CL_OUT_OF_RESOURCES:
    case CL_INVALID_COMMAND_QUEUE:
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
    case -9999:
      fail<KernelFault>("cannot {}: the device reports a fault (OpenCL error {})", doing, result);
    case CL_INVALID_ARG_SIZE:
      fail("cannot {}: a scalar is not of the size that the kernel declares", doing);
    default:
      fail("cannot {}: OpenCL error {}", doing, result);
  }
}

}  // namespace gpuherd::opencl
