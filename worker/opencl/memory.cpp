#include "gpuherd/worker/opencl/memory.hpp"

#include "gpuherd/common/text/units.hpp"

namespace gpuherd::opencl {

cl::Buffer make_buffer(const cl::Context& context, cl_mem_flags flags, std::size_t bytes,
                       void* host) {
  cl_int result = CL_SUCCESS;
  cl::Buffer buffer(context, flags, std::max<std::size_t>(bytes, 1), host, &result);
  if (result == CL_INVALID_BUFFER_SIZE) {
    const cl::Device device = context.getInfo<CL_CONTEXT_DEVICES>().at(0);
    fail<OutOfMemory>("cannot allocate {}: the OpenCL driver allows {} in one piece",
                      format_size(bytes),
                      format_size(device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>()));
  }
  check(result, "allocate device memory");
  return buffer;
}

cl::CommandQueue make_queue(const cl::Context& context, const cl::Device& device) {
  cl_int result = CL_SUCCESS;
  cl::CommandQueue queue(context, device, 0, &result);
  check(result, "create a queue");
  return queue;
}

}  // namespace gpuherd::opencl
