#include "gpuherd/worker/cuda/backend.hpp"

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/worker/cuda/context.hpp"
#include "gpuherd/worker/cuda/device_source.hpp"
#include "gpuherd/worker/cuda/memory.hpp"
#include "gpuherd/worker/cuda/nvrtc.hpp"
#include "gpuherd/worker/launch_shape.hpp"

namespace gpuherd::cuda {
namespace {

constexpr std::uint64_t kDeepestBlock = 64;

// A kernel, loaded once.
class Module {
 public:
  Module(const Context& context, const char* image, const std::string& symbol)
      : context_(context), module_(context) {
    const Driver& driver = context.enter();
    context.check(driver.cuModuleLoadData(module_.receive(), image), "load the kernel");
    context.check(driver.cuModuleGetFunction(&function_, module_.get(), symbol.c_str()),
                  "find the kernel");
  }

  [[nodiscard]] CUfunction function() const { return function_; }

  [[nodiscard]] int attribute(CUfunction_attribute which) const {
    int value = 0;
    context_.check(context_.enter().cuFuncGetAttribute(&value, which, function_),
                   "inspect the kernel");
    return value;
  }

  // Beyond 48 KiB, a kernel has to ask.
  void allow_shared_bytes(std::uint32_t bytes) {
    if (bytes <= allowed_shared_bytes_) return;
    if (context_.enter().cuFuncSetAttribute(function_,
                                            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            static_cast<int>(bytes)) != CUDA_SUCCESS)
      fail("\"shared_bytes\" is {}, more than this kernel can have on this device", bytes);
    allowed_shared_bytes_ = bytes;
  }

  void place_in_grid(const Blocks& blocks, CUstream stream) {
    std::array<unsigned, 3> size{};
    std::ranges::copy(blocks.counts, size.begin());
    size.at(blocks.axes - 1) = static_cast<unsigned>(blocks.total);
    const auto first = static_cast<unsigned>(blocks.first);
    if (std::exchange(first_block_, first) != first) set(kFirstBlockSymbol, &first, stream);
    if (std::exchange(grid_size_, size) != size) set(kGridSizeSymbol, size.data(), stream);
  }

  void set_constant(const std::string& symbol, const KernelArgument& value, CUstream stream) {
    if (const auto* scalar = std::get_if<Scalar>(&value)) {
      std::vector<std::byte>& latest = scalars_[symbol];
      if (std::ranges::equal(latest, scalar->bytes())) return;
      set(symbol.c_str(), scalar->bytes().data(), stream);
      latest.assign(scalar->bytes().begin(), scalar->bytes().end());
      return;
    }
    scalars_.erase(symbol);
    const auto& table = std::get<DeviceArray>(value);
    const Driver& driver = context_.enter();
    const auto [address, bytes] = variable(symbol.c_str());
    if (table.bytes < bytes)
      context_.check(driver.cuMemsetD8Async(address, 0, bytes, stream), "set a constant");
    context_.check(driver.cuMemcpyDtoDAsync(address, address_of(*table.memory) + table.origin,
                                            table.bytes, stream),
                   "set a constant");
  }

 private:
  [[nodiscard]] std::pair<CUdeviceptr, std::size_t> variable(const char* symbol) const {
    CUdeviceptr address = 0;
    std::size_t bytes = 0;
    context_.check(context_.enter().cuModuleGetGlobal(&address, &bytes, module_.get(), symbol),
                   "set a constant");
    return {address, bytes};
  }

  // A copy from memory that is not pinned has read it when the call returns.
  void set(const char* symbol, const void* value, CUstream stream) const {
    const auto [address, bytes] = variable(symbol);
    context_.check(context_.enter().cuMemcpyHtoDAsync(address, value, bytes, stream),
                   "set a constant");
  }

  const Context& context_;
  Owned<CUmodule, &Driver::cuModuleUnload> module_;
  CUfunction function_ = nullptr;
  std::uint32_t allowed_shared_bytes_ = 0;
  unsigned first_block_ = 0;
  std::array<unsigned, 3> grid_size_{};
  std::map<std::string, std::vector<std::byte>> scalars_;  // what those constants hold
};

class CudaKernel final : public Kernel {
 public:
  // `shape_for` gets the largest block that the kernel can run with, and its shared bytes.
  CudaKernel(const Context& context, const char* image, const std::string& symbol,
             const std::function<LaunchShape(std::uint64_t, int)>& shape_for)
      : context_(context),
        module_(context, image, symbol),
        shape_(shape_for(module_.attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                         module_.attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES))) {}

  // Variables belong to a module, so each stream gets one of its own.
  void load_for_each_stream(CompiledKernel compiled) { compiled_ = std::move(compiled); }

  [[nodiscard]] const LaunchShape& shape() const override { return shape_; }

  [[nodiscard]] bool takes_as_constant(std::size_t argument) const {
    return compiled_ && std::ranges::count(compiled_->constant_positions, argument) > 0;
  }

  CUfunction prepare(const Blocks& blocks, std::span<const KernelArgument> arguments,
                     std::uint32_t shared_bytes, CUstream stream) const {
    const std::scoped_lock lock(mutex_);
    if (!compiled_) {
      module_.allow_shared_bytes(shared_bytes);
      return module_.function();
    }
    Module& module =
        copies_.try_emplace(stream, context_, compiled_->binary.c_str(), compiled_->symbol)
            .first->second;
    module.allow_shared_bytes(shared_bytes);
    if (compiled_->cut_axis) module.place_in_grid(blocks, stream);
    for (std::size_t i = 0; i < compiled_->constants.size(); ++i)
      module.set_constant(compiled_->constants[i].name, arguments[compiled_->constant_positions[i]],
                          stream);
    return module.function();
  }

  void restart(CUstream stream) const {
    const std::scoped_lock lock(mutex_);
    if (compiled_ && compiled_->has_state() && !compiled_->cut_axis) copies_.erase(stream);
  }

 private:
  const Context& context_;
  mutable std::mutex mutex_;
  mutable Module module_;
  std::optional<CompiledKernel> compiled_;
  mutable std::map<CUstream, Module> copies_;
  LaunchShape shape_;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(const Context& context)
      : context_(context), stream_(context), done_(context) {
    const Driver& driver = context.enter();
    context.check(driver.cuStreamCreate(stream_.receive(), CU_STREAM_NON_BLOCKING),
                  "create a stream");
    context.check(
        driver.cuEventCreate(done_.receive(), CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
        "create an event");
  }

  void upload(const DeviceMemory& to, std::size_t offset,
              std::span<const std::byte> from) override {
    context_.check(context_.enter().cuMemcpyHtoDAsync(address_of(to) + offset, from.data(),
                                                      from.size(), stream_.get()),
                   "copy to the GPU");
  }

  void download(std::span<std::byte> to, const DeviceMemory& from, std::size_t offset) override {
    context_.check(context_.enter().cuMemcpyDtoHAsync(to.data(), address_of(from) + offset,
                                                      to.size(), stream_.get()),
                   "finish the kernel");
  }

  void fill(const DeviceMemory& memory, std::size_t offset, std::size_t bytes,
            std::byte value) override {
    context_.check(
        context_.enter().cuMemsetD8Async(address_of(memory) + offset,
                                         static_cast<unsigned char>(value), bytes, stream_.get()),
        "clear GPU memory");
  }

  void copy(const DeviceMemory& to, std::size_t to_offset, const DeviceMemory& from,
            std::size_t from_offset, std::size_t bytes) override {
    context_.check(
        context_.enter().cuMemcpyDtoDAsync(address_of(to) + to_offset,
                                           address_of(from) + from_offset, bytes, stream_.get()),
        "copy on the GPU");
  }

  void launch(const Kernel& any_kernel, std::span<const KernelArgument> arguments,
              const Geometry& geometry, Interval rows) override {
    words_.clear();
    words_.reserve(arguments.size() + 2);
    parameters_.clear();
    const auto pass = [&](std::uint64_t word) {
      parameters_.push_back(&words_.emplace_back(word));
    };
    const Overloaded add{
        // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the driver only reads it
        [&](const Scalar& scalar) {
          parameters_.push_back(const_cast<std::byte*>(scalar.bytes().data()));
        },
        [&](const HostArray& array) { pass(reinterpret_cast<std::uint64_t>(array.bytes.data())); },
        [&](const DeviceArray& array) { pass(address_of(*array.memory) + array.origin); },
        [](const LocalMemory& /*for_opencl*/) {},
    };
    const auto& kernel = static_cast<const CudaKernel&>(any_kernel);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (!kernel.takes_as_constant(i)) std::visit(add, arguments[i]);
    }
    if (!geometry.has_grid()) {
      pass(rows.begin);
      pass(rows.size());
    }

    const Blocks blocks = kernel.shape().blocks_for(geometry, rows);
    const auto [x, y, z] = blocks.counts;
    if (std::max(y, z) > UINT16_MAX || blocks.threads[2] > kDeepestBlock)
      fail("CUDA takes at most 65,535 blocks on y and z, and {} threads on a block's z",
           kDeepestBlock);
    const auto narrow = [](std::uint64_t number) { return static_cast<unsigned>(number); };
    CUfunction function = kernel.prepare(blocks, arguments, geometry.shared_bytes, stream_.get());
    context_.check(context_.enter().cuLaunchKernel(
                       function, narrow(x), narrow(y), narrow(z), narrow(blocks.threads[0]),
                       narrow(blocks.threads[1]), narrow(blocks.threads[2]), geometry.shared_bytes,
                       stream_.get(), parameters_.data(), nullptr),
                   "launch the kernel");
  }

  void restart(const Kernel& kernel) override {
    static_cast<const CudaKernel&>(kernel).restart(stream_.get());
  }

  // Short work is over sooner than a sleeping thread wakes; long work must not burn a core.
  void wait() override {
    constexpr std::chrono::microseconds kSpin{400};
    const Driver& driver = context_.enter();
    const auto give_up = std::chrono::steady_clock::now() + kSpin;
    CUresult state = driver.cuStreamQuery(stream_.get());
    while (state == CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() < give_up) {
      state = driver.cuStreamQuery(stream_.get());
    }
    if (state == CUDA_ERROR_NOT_READY) {
      state = driver.cuEventRecord(done_.get(), stream_.get());
      if (state == CUDA_SUCCESS) state = driver.cuEventSynchronize(done_.get());
    }
    context_.check(state, "finish the kernel");
  }

 private:
  const Context& context_;
  Owned<CUstream, &Driver::cuStreamDestroy> stream_;
  Owned<CUevent, &Driver::cuEventDestroy> done_;
  std::vector<std::uint64_t> words_;
  std::vector<void*> parameters_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const DeviceView& view, std::uint64_t most_blocks_per_row)
      : context_(view),
        most_x_(
            std::min(most_blocks_per_row, context_.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X))),
        most_y_(context_.attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)),
        shares_addresses_(
            context_.attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) != 0) {}

  [[nodiscard]] HostAccess host_access() const override {
    return shares_addresses_ ? HostAccess::over_the_bus : HostAccess::none;
  }

  [[nodiscard]] bool has_flat_memory() const override { return true; }

  [[nodiscard]] bool can_fuse() const override { return shares_addresses_; }

  std::unique_ptr<Kernel> load_fused_built_in(const std::string& name, Dtype dtype) override {
    return std::make_unique<CudaKernel>(
        context_, code_of_built_in(name).fatbin.begin(), name + "_fused_" + name_of(dtype),
        [&](std::uint64_t largest, int /*shared_bytes*/) {
          return LaunchShape::of_user_kernel(0, {largest, most_x_, most_y_}, true);
        });
  }

  std::string compiler_identity() override { return compiler().identity(); }
  CompiledKernel compile(const KernelSource& source, const KernelVariant& variant) override {
    return compiler().compile(source, variant);
  }

  std::unique_ptr<Kernel> load(const CompiledKernel& compiled, std::uint32_t block) override {
    auto kernel = std::make_unique<CudaKernel>(
        context_, compiled.binary.c_str(), compiled.symbol,
        [&](std::uint64_t largest, int shared_bytes) {
          return LaunchShape::of_user_kernel(block, {largest, most_x_, most_y_}, shared_bytes > 0);
        });
    if (compiled.cut_axis || compiled.has_state() || !compiled.constants.empty())
      kernel->load_for_each_stream(compiled);
    return kernel;
  }

  std::unique_ptr<Kernel> load_built_in(const std::string& name, Dtype dtype) override {
    return std::make_unique<CudaKernel>(
        context_, code_of_built_in(name).fatbin.begin(), name + "_" + name_of(dtype),
        [&](std::uint64_t largest, int /*shared_bytes*/) {
          return LaunchShape::of_built_in(dtype, {largest, most_x_, most_y_});
        });
  }

  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CudaStream>(context_); }

  std::unique_ptr<DeviceMemory> allocate(std::size_t bytes, std::size_t fence) override {
    return cuda::allocate(context_, bytes, fence);
  }
  std::unique_ptr<DeviceMemory> allocate_parts(const Intervals& parts, std::size_t fence) override {
    return cuda::allocate_parts(context_, parts, fence);
  }
  std::string export_memory(const DeviceMemory& memory) override {
    return cuda::export_memory(context_, memory);
  }
  std::unique_ptr<DeviceMemory> import_memory(std::string_view handle) override {
    return cuda::import_memory(context_, handle);
  }
  std::unique_ptr<PinnedMemory> allocate_pinned(std::size_t bytes) override {
    return cuda::allocate_pinned(context_, bytes);
  }
  std::unique_ptr<HostRegistration> register_host(std::span<std::byte> bytes) override {
    return cuda::register_host(context_, bytes);
  }

 private:
  const Nvrtc& compiler() {
    if (!compiler_) {
      compiler_.emplace((10 * context_.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                        context_.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    }
    return *compiler_;
  }

  Context context_;
  std::uint64_t most_x_;
  std::uint64_t most_y_;
  bool shares_addresses_;
  std::optional<Nvrtc> compiler_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(const DeviceView& view, std::uint64_t most_blocks_per_row) {
  return std::make_unique<CudaBackend>(view, most_blocks_per_row);
}

}  // namespace gpuherd::cuda
