#include "gpuherd/worker/opencl/backend.hpp"

#include <optional>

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
#include "gpuherd/worker/opencl/stream.hpp"

namespace gpuherd::opencl {
namespace {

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
    return opencl::make_stream(context_, device_.handle);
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
