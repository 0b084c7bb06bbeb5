#include "gpuherd/worker/opencl/backend.hpp"

#include <map>
#include <mutex>
#include <numeric>
#include <optional>

#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/source_tokens.hpp"
#include "gpuherd/worker/includes.hpp"
#include "gpuherd/worker/launch_shape.hpp"
#include "gpuherd/worker/opencl/build_log.hpp"
#include "gpuherd/worker/opencl/cut_source.hpp"
#include "gpuherd/worker/opencl/devices.hpp"
#include "gpuherd/worker/opencl/fused_source.hpp"
#include "gpuherd/worker/opencl/parameters.hpp"

namespace gpuherd::opencl {
namespace {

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

ListedDevice find_device(const DeviceView& wanted) {
  for (ListedDevice& device : list_devices()) {
    const DeviceView& view = device.view;
    // A worker's own mask renumbers NVIDIA's devices. For others the position tells twins apart.
    const bool renumbered = wanted.vendor == Vendor::nvidia && (wanted.pci || wanted.uuid);
    if (view.platform == wanted.platform && view.name == wanted.name && view.pci == wanted.pci &&
        view.uuid == wanted.uuid && (renumbered || view.ordinal == wanted.ordinal)) {
      return std::move(device);
    }
  }
  fail("{} no longer lists this device", wanted.platform);
}

class OpenClBackend final : public Backend {
 public:
  OpenClBackend(const DeviceView& view, std::uint64_t most_blocks_per_row)
      : device_(find_device(view)), most_blocks_per_row_(most_blocks_per_row) {
    cl_int result = CL_SUCCESS;
    context_ = cl::Context(device_.handle, nullptr, nullptr, nullptr, &result);
    check(result, "create a context");
  }

  [[nodiscard]] HostAccess host_access() const override {
    return device_.view.kind == DeviceKind::cpu ? HostAccess::native : HostAccess::none;
  }

  [[nodiscard]] bool has_flat_memory() const override {
    return host_access() == HostAccess::native;
  }

  [[nodiscard]] bool can_fuse() const override { return host_access() == HostAccess::none; }

  std::string compiler_identity() override {
    return fmt::format("{} {} for {}", device_.handle.getInfo<CL_DEVICE_VERSION>(),
                       device_.handle.getInfo<CL_DRIVER_VERSION>(), device_.view.name);
  }

  CompiledKernel compile(const KernelSource& source, const KernelVariant& variant) override {
    const std::string text = with_unfollowed_includes_refused(source.opencl.text, Api::opencl);
    const auto built = [&](const std::string& changed) {
      cl::Program program(context_, changed);
      build(program, "-cl-kernel-arg-info " + join(source.opencl.options, " "));
      return program;
    };
    cl::Program program = built(text);
    const cl::Kernel kernel = entry_of(program, source.entry);
    CompiledKernel compiled{.api = Api::opencl, .symbol = source.entry};
    compiled.parameters = parameters_of(
        kernel, device_.handle, [&](const std::string& more) { return built(text + "\n" + more); });
    const std::set<Token> words = words_of(text);
    compiled.queries_group_size = words.contains("get_local_size");
    compiled.knows_of_groups = std::ranges::any_of(words, [](Token word) {
      return word.starts_with("get_local_") || word == "get_group_id" || word == "get_num_groups" ||
             word.starts_with("work_group_") || word.starts_with("sub_group_");
    });
    if (variant.axis == kFused) {
      if (local_bytes_of(kernel) > 0)
        fail("a kernel with local memory cannot be called by another");
      program = built(fused(text, source.entry, compiled.parameters));
      compiled.symbol = kFusedEntry;
    } else if (variant.axis) {
      const std::string cut = cut_on_axis(text, source.entry, compiled.parameters, *variant.axis);
      compiled.cut_axis = variant.axis;
      try {
        program = built(cut);
      } catch (const Error& error) {
        fail("gpuherd cannot split {}; use \"split\": false. Changed for that, {}", source.entry,
             error.what());
      }
    }
    const auto binaries = program.getInfo<CL_PROGRAM_BINARIES>();
    if (binaries.empty()) fail("the OpenCL driver gives no binary of the kernel");
    compiled.binary.assign(binaries[0].begin(), binaries[0].end());
    return compiled;
  }

  std::unique_ptr<Kernel> load(const CompiledKernel& compiled, std::uint32_t block) override {
    cl_int result = CL_SUCCESS;
    const cl::Program program(context_, {device_.handle},
                              {{compiled.binary.begin(), compiled.binary.end()}}, nullptr, &result);
    check(result, "load the kernel");
    build(program, "");
    const cl::Kernel kernel = entry_of(program, compiled.symbol);
    const auto required =
        kernel.getWorkGroupInfo<CL_KERNEL_COMPILE_WORK_GROUP_SIZE>(device_.handle);
    const std::uint64_t local = local_bytes_of(kernel);
    auto loaded = std::make_unique<OpenClKernel>(
        kernel, LaunchShape::of_user_kernel(block != 0 ? block : required[0], limits_of(kernel),
                                            local > 0));
    loaded->is_cut = compiled.cut_axis.has_value();
    loaded->knows_of_groups = compiled.knows_of_groups;
    loaded->suits_any_group = compiled.queries_group_size && local == 0;
    const std::uint64_t most_local = device_.handle.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>();
    loaded->spare_local_bytes = most_local - std::min(local, most_local);
    return loaded;
  }

  std::unique_ptr<Kernel> load_built_in(const std::string& name, Dtype dtype) override {
    std::string options =
        dtype == Dtype::float32 ? "-DREAL=float -DWIDTH=4" : "-DREAL=double -DWIDTH=2";
    if (device_.view.rounds_float32_correctly) options += " -cl-fp32-correctly-rounded-divide-sqrt";
    const cl::Program program(context_, std::string(code_of_built_in(name).opencl));
    build(program, options);
    const cl::Kernel kernel = entry_of(program, "each_element");
    return std::make_unique<OpenClKernel>(kernel,
                                          LaunchShape::of_built_in(dtype, limits_of(kernel)));
  }

  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<OpenClStream>(context_, device_.handle);
  }

  std::unique_ptr<DeviceMemory> allocate(std::size_t bytes, std::size_t fence) override {
    // Some drivers promise any size, and fail at its first use.
    if (bytes > device_.view.memory_bytes) check(CL_INVALID_BUFFER_SIZE, "allocate device memory");
    if (has_flat_memory())
      return std::make_unique<OpenClMemory>(
          context_, Mapping::anonymous(std::max<std::size_t>(bytes, 1), fence));
    return std::make_unique<OpenClMemory>(make_buffer(context_, CL_MEM_READ_WRITE, bytes, nullptr));
  }

  std::unique_ptr<DeviceMemory> allocate_parts(const Intervals& parts, std::size_t fence) override {
    if (!has_flat_memory()) return allocate(parts.back().end, fence);
    return std::make_unique<OpenClMemory>(context_, Mapping::sparse(parts, fence));
  }

  std::unique_ptr<PinnedMemory> allocate_pinned(std::size_t bytes) override {
    if (host_access() == HostAccess::native) return std::make_unique<FencedMemory>(bytes);
    return std::make_unique<MappedBuffer>(context_, device_.handle, bytes);
  }

  std::unique_ptr<HostRegistration> register_host(std::span<std::byte> /*bytes*/) override {
    return nullptr;
  }

 private:
  void build(const cl::Program& program, const std::string& options) const {
    const cl_int result = program.build(device_.handle, options.c_str());
    if (result == CL_BUILD_PROGRAM_FAILURE || result == CL_INVALID_BUILD_OPTIONS) {
      fail("the OpenCL kernel does not compile:\n{}",
           trim(with_users_lines(program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device_.handle),
                                 program.getInfo<CL_PROGRAM_SOURCE>())));
    }
    check(result, "compile the kernel");
  }

  static cl::Kernel entry_of(const cl::Program& program, const std::string& name) {
    cl_int result = CL_SUCCESS;
    cl::Kernel kernel(program, name.c_str(), &result);
    if (result == CL_INVALID_KERNEL_NAME) {
      fail("the OpenCL source has no kernel called \"{}\"{}", name,
           suggest(name, split(program.getInfo<CL_PROGRAM_KERNEL_NAMES>(), ';')));
    }
    check(result, "find the kernel");
    return kernel;
  }

  // NVIDIA's driver counts a byte for a kernel that has no local memory.
  [[nodiscard]] std::uint64_t local_bytes_of(const cl::Kernel& kernel) const {
    const std::uint64_t bytes = kernel.getWorkGroupInfo<CL_KERNEL_LOCAL_MEM_SIZE>(device_.handle);
    return bytes > 1 ? bytes : 0;
  }

  // Some drivers number the work-items of a dimension with 32 bits.
  [[nodiscard]] GridLimits limits_of(const cl::Kernel& kernel) const {
    const std::uint64_t block = kernel.getWorkGroupInfo<CL_KERNEL_WORK_GROUP_SIZE>(device_.handle);
    return {block, std::min<std::uint64_t>(most_blocks_per_row_, INT32_MAX / 256), UINT16_MAX};
  }

  ListedDevice device_;
  std::uint64_t most_blocks_per_row_;
  cl::Context context_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(const DeviceView& view, std::uint64_t most_blocks_per_row) {
  return std::make_unique<OpenClBackend>(view, most_blocks_per_row);
}

}  // namespace gpuherd::opencl
