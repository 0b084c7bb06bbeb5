// Copies and launches on one OpenCL queue.
#pragma once

#include <map>
#include <mutex>

#include "gpuherd/worker/launch_shape.hpp"
#include "gpuherd/worker/opencl/memory.hpp"

namespace gpuherd::opencl {

struct OpenClKernel final : Kernel {
  OpenClKernel(cl::Kernel loaded, const LaunchShape& shape)
      : kernel(std::move(loaded)), launch_shape(shape) {}

  [[nodiscard]] const LaunchShape& shape() const override { return launch_shape; }

  // The arguments are part of the kernel object until it has been enqueued.
  mutable std::mutex mutex;
  mutable cl::Kernel kernel;
  mutable std::map<std::array<std::uint64_t, 3>, std::uint64_t> widest_launch;  // by its block
  mutable std::vector<cl::CommandQueue> queues;  // on a CPU: those that have launched it
  LaunchShape launch_shape;
  bool is_cut = false;
  bool knows_of_groups = false;
  bool suits_any_group = false;  // it asks for their size, and has no local memory of a fixed one
  std::uint64_t spare_local_bytes = 0;
};

std::unique_ptr<Stream> make_stream(const cl::Context& context, const cl::Device& device);

}  // namespace gpuherd::opencl
