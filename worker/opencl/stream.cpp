#include "gpuherd/worker/opencl/stream.hpp"

#include <numeric>

#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/worker/opencl/cut_source.hpp"

namespace gpuherd::opencl {
namespace {

class OpenClStream final : public Stream {
 public:
  OpenClStream(const cl::Context& context, const cl::Device& device)
      : context_(context),
        queue_(make_queue(context, device)),
        on_cpu_((device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU) != 0) {}

  void upload(const DeviceMemory& to, std::size_t offset,
              std::span<const std::byte> from) override {
    check(queue_.enqueueWriteBuffer(OpenClMemory::buffer_of(to), CL_FALSE, offset, from.size(),
                                    from.data()),
          "copy to the device");
  }

  void download(std::span<std::byte> to, const DeviceMemory& from, std::size_t offset) override {
    read_back(OpenClMemory::buffer_of(from), offset, to);
  }

  void fill(const DeviceMemory& memory, std::size_t offset, std::size_t bytes,
            std::byte value) override {
    check(queue_.enqueueFillBuffer(OpenClMemory::buffer_of(memory), static_cast<cl_uchar>(value),
                                   offset, bytes),
          "clear device memory");
  }

  void copy(const DeviceMemory& to, std::size_t to_offset, const DeviceMemory& from,
            std::size_t from_offset, std::size_t bytes) override {
    check(queue_.enqueueCopyBuffer(OpenClMemory::buffer_of(from), OpenClMemory::buffer_of(to),
                                   from_offset, to_offset, bytes),
          "copy on the device");
  }

  void launch(const Kernel& any_kernel, std::span<const KernelArgument> arguments,
              const Geometry& geometry, Interval rows) override {
    const auto& kernel = static_cast<const OpenClKernel&>(any_kernel);
    check_local_memory(kernel, arguments);
    const std::size_t earlier_wrappers = wrappers_.size();
    {
      const std::scoped_lock lock(kernel.mutex);
      cl_uint position = 0;
      const auto pass_word = [&](std::uint64_t word) {
        pass(kernel.kernel, position++, Scalar{Dtype::uint64, word});
      };
      for (const KernelArgument& argument : arguments) pass(kernel.kernel, position++, argument);
      if (!geometry.has_grid()) {
        pass_word(rows.begin);
        pass_word(rows.size());
      }
      for (const KernelArgument& argument : arguments) {
        const auto* array = std::get_if<DeviceArray>(&argument);
        if (kernel.is_cut && array != nullptr) pass_word(array->origin);
      }
      if (!geometry.is_exact) {
        enqueue_safely(kernel, kernel.shape().blocks_for(geometry, rows));
      } else {
        const Geometry fitted = with_fitting_block(kernel, geometry);
        for (const Blocks& blocks : kernel.shape().exact_blocks_for(fitted, rows))
          enqueue_safely(kernel, blocks);
      }
    }
    // Reading a wrapper into its own memory is free, and what makes the result certain to be there.
    for (const auto& [buffer, array] : std::span(wrappers_).subspan(earlier_wrappers)) {
      if (array.written && !array.bytes.empty()) read_back(buffer, 0, array.bytes);
    }
  }

  void wait() override {
    const cl_int result = queue_.finish();
    wrappers_.clear();
    check(result, "finish the kernel");
  }

 private:
  // The usual block, shrunk until it divides the grid. A cut kernel that cannot tell may end with a
  // short one instead.
  static Geometry with_fitting_block(const OpenClKernel& kernel, Geometry geometry) {
    const Shape usual = geometry.block;
    for (std::size_t axis = 0; axis < usual.size(); ++axis) {
      std::uint64_t& threads = geometry.block[axis];
      if (kernel.knows_of_groups) {
        // Work-items that work together count on a power of two.
        threads = std::gcd(threads, geometry.grid[axis]);
      } else if (!kernel.is_cut || axis + 1 < usual.size()) {
        while (geometry.grid[axis] % threads != 0) --threads;
      }
    }
    if (kernel.knows_of_groups && !kernel.suits_any_group && geometry.block != usual) {
      fail(R"(the kernel counts on the size of its work-groups, and the usual {} does not divide )"
           R"(the grid {}; give its "block")",
           format_shape(usual), format_shape(geometry.grid));
    }
    return geometry;
  }

  void enqueue(const OpenClKernel& kernel, const Blocks& blocks) {
    const std::array<std::size_t, 3> place{blocks.first, blocks.total,
                                           group_word(blocks.whole_block, blocks.lacking)};
    std::array<std::size_t, 3> threads{};
    std::ranges::transform(blocks.counts, blocks.threads, threads.begin(), std::multiplies());
    const cl_int result = clEnqueueNDRangeKernel(
        queue_(), kernel.kernel(), static_cast<cl_uint>(kernel.is_cut ? place.size() : blocks.axes),
        kernel.is_cut ? place.data() : nullptr, threads.data(), blocks.threads.data(), 0, nullptr,
        nullptr);
    if (result == CL_INVALID_WORK_GROUP_SIZE || result == CL_INVALID_WORK_ITEM_SIZE) {
      const auto required = kernel.kernel.getWorkGroupInfo<CL_KERNEL_COMPILE_WORK_GROUP_SIZE>(
          queue_.getInfo<CL_QUEUE_DEVICE>());
      if (required[0] != 0)
        fail("the kernel requires a \"block\" of [{}, {}, {}]", required[0], required[1],
             required[2]);
      fail("the device takes no \"block\" of [{}, {}, {}]", blocks.threads[0], blocks.threads[1],
           blocks.threads[2]);
    }
    check(result, "launch the kernel");
    // Or a driver may hold it back while this thread waits for another queue.
    if (kernel.is_cut) check(queue_.flush(), "launch the kernel");
  }

  // Some drivers abort on too much.
  static void check_local_memory(const OpenClKernel& kernel,
                                 std::span<const KernelArgument> arguments) {
    std::uint64_t bytes = 0;
    for (const KernelArgument& argument : arguments) {
      if (const auto* local = std::get_if<LocalMemory>(&argument)) bytes += local->bytes;
    }
    if (bytes > kernel.spare_local_bytes)
      fail("\"local\" asks for {} bytes, and this kernel has {} left on this device", bytes,
           kernel.spare_local_bytes);
  }

  // PoCL loads a kernel anew for each grid that is wider than all before, and aborts if a narrower
  // launch runs beside that one.
  void enqueue_safely(const OpenClKernel& kernel, const Blocks& blocks) {
    if (!on_cpu_) return enqueue(kernel, blocks);
    if (std::ranges::count(kernel.queues, queue_(),
                           [](const cl::CommandQueue& queue) { return queue(); }) == 0)
      kernel.queues.push_back(queue_);
    std::uint64_t width = 0;
    for (std::size_t axis = 0; axis < blocks.axes; ++axis)
      width = std::max(width, blocks.counts.at(axis) * blocks.threads.at(axis));
    std::uint64_t& widest = kernel.widest_launch[blocks.threads];
    if (width <= widest) return enqueue(kernel, blocks);
    for (const cl::CommandQueue& queue : kernel.queues) check(queue.finish(), "finish the kernel");
    enqueue(kernel, blocks);
    check(queue_.finish(), "finish the kernel");
    widest = width;
  }

  void read_back(const cl::Buffer& from, std::size_t offset, std::span<std::byte> to) {
    check(queue_.enqueueReadBuffer(from, CL_FALSE, offset, to.size(), to.data()),
          "finish the kernel");
  }

  void pass(cl::Kernel& kernel, cl_uint position, const KernelArgument& argument) {
    const Overloaded set{
        [&](const Scalar& scalar) {
          return kernel.setArg(position, scalar.bytes().size(), scalar.bytes().data());
        },
        [&](const DeviceArray& array) {
          return kernel.setArg(position, OpenClMemory::buffer_of(*array.memory));
        },
        [&](const LocalMemory& local) { return kernel.setArg(position, cl::Local(local.bytes)); },
        [&](const HostArray& array) {
          const bool empty = array.bytes.empty();
          wrappers_.emplace_back(
              make_buffer(context_, empty ? CL_MEM_READ_WRITE : CL_MEM_USE_HOST_PTR,
                          array.bytes.size(), empty ? nullptr : array.bytes.data()),
              array);
          return kernel.setArg(position, wrappers_.back().first);
        },
    };
    check(std::visit(set, argument), "pass the kernel its arguments");
  }

  cl::Context context_;
  cl::CommandQueue queue_;
  bool on_cpu_;
  std::vector<std::pair<cl::Buffer, HostArray>> wrappers_;
};

}  // namespace

std::unique_ptr<Stream> make_stream(const cl::Context& context, const cl::Device& device) {
  return std::make_unique<OpenClStream>(context, device);
}

}  // namespace gpuherd::opencl
