// OpenCL's buffers, as the memory of a back end.
#pragma once

#include <optional>

#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/opencl/api.hpp"

namespace gpuherd::opencl {

cl::Buffer make_buffer(const cl::Context& context, cl_mem_flags flags, std::size_t bytes,
                       void* host);
cl::CommandQueue make_queue(const cl::Context& context, const cl::Device& device);

class OpenClMemory final : public DeviceMemory {
 public:
  explicit OpenClMemory(cl::Buffer buffer) : buffer_(std::move(buffer)) {}
  // For a CPU.
  OpenClMemory(const cl::Context& context, Mapping fenced)
      : fenced_(std::move(fenced)),
        buffer_(make_buffer(context, CL_MEM_USE_HOST_PTR, fenced_->bytes().size(),
                            fenced_->bytes().data())) {}
  static const cl::Buffer& buffer_of(const DeviceMemory& memory) {
    return static_cast<const OpenClMemory&>(memory).buffer_;
  }

 private:
  std::optional<Mapping> fenced_;
  cl::Buffer buffer_;
};

// A mapped buffer is as near as OpenCL comes to pinned memory.
class MappedBuffer final : public PinnedMemory {
 public:
  MappedBuffer(const cl::Context& context, const cl::Device& device, std::size_t bytes)
      : queue_(make_queue(context, device)),
        buffer_(make_buffer(context, CL_MEM_ALLOC_HOST_PTR, bytes, nullptr)) {
    cl_int result = CL_SUCCESS;
    void* address = queue_.enqueueMapBuffer(buffer_, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, bytes,
                                            nullptr, nullptr, &result);
    check(result, "allocate pinned memory");
    bytes_ = {static_cast<std::byte*>(address), bytes};
  }
  ~MappedBuffer() override { queue_.enqueueUnmapMemObject(buffer_, bytes_.data()); }

  [[nodiscard]] std::span<std::byte> bytes() const override { return bytes_; }

 private:
  cl::CommandQueue queue_;
  cl::Buffer buffer_;
  std::span<std::byte> bytes_;
};

class FencedMemory final : public PinnedMemory {
 public:
  explicit FencedMemory(std::size_t bytes) : mapping_(Mapping::anonymous(bytes)) {}
  [[nodiscard]] std::span<std::byte> bytes() const override { return mapping_.bytes(); }

 private:
  Mapping mapping_;
};

}  // namespace gpuherd::opencl
