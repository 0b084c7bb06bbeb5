#include "gpuherd/worker/cuda/backend.hpp"

#include <chrono>
#include <functional>
#include <optional>

#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/worker/cuda/nvrtc.hpp"
#include "gpuherd/worker/cuda/probe.hpp"
#include "gpuherd/worker/launch_shape.hpp"

namespace gpuherd::cuda {
namespace {

// The driver with one device's context, which `enter` makes the calling thread's current one.
class Context {
 public:
  explicit Context(const DeviceView& wanted) : driver_{{load_driver()}} {
    driver_.check(driver_.cuInit(0), "start CUDA");
    const std::vector<DeviceView> views = list_devices(driver_);
    const auto found = std::ranges::find_if(views, [&](const DeviceView& view) {
      return view.uuid == wanted.uuid && view.pci == wanted.pci;
    });
    if (found == views.end()) fail("CUDA no longer lists this device");
    driver_.check(driver_.cuDeviceGet(&device_, static_cast<int>(found->ordinal)),
                  "find the device");
    driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, device_), "create a context");
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { driver_.cuDevicePrimaryCtxRelease(device_); }

  [[nodiscard]] const Driver& enter() const {
    driver_.cuCtxSetCurrent(context_);
    return driver_;
  }
  void check(CUresult result, std::string_view doing) const { driver_.check(result, doing); }
  [[nodiscard]] std::uint64_t attribute(CUdevice_attribute which) const {
    return driver_.attribute(device_, which);
  }

 private:
  static SharedLibrary load_driver() {
    SharedLibrary library(kDriverLibrary);
    if (!library) fail("cannot load the CUDA driver: {}", library.problem());
    return library;
  }

  Driver driver_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

// A driver handle, released by the driver function that `Release` points at.
template <class Handle, auto Release>
class Owned {
 public:
  explicit Owned(const Context& context, Handle handle = {}) : context_(context), handle_(handle) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_) (context_.enter().*Release)(handle_);
  }

  [[nodiscard]] Handle get() const { return handle_; }
  Handle* receive() { return &handle_; }

 private:
  const Context& context_;
  Handle handle_;
};

class CudaMemory final : public DeviceMemory {
 public:
  CudaMemory(const Context& context, std::size_t bytes) : address_(context) {
    context.check(context.enter().cuMemAlloc(address_.receive(), std::max<std::size_t>(bytes, 1)),
                  "allocate GPU memory");
  }
  static CUdeviceptr address_of(const DeviceMemory& memory) {
    return static_cast<const CudaMemory&>(memory).address_.get();
  }

 private:
  Owned<CUdeviceptr, &Driver::cuMemFree> address_;
};

class CudaPinnedMemory final : public PinnedMemory {
 public:
  CudaPinnedMemory(const Context& context, std::size_t bytes) : address_(context), size_(bytes) {
    context.check(
        context.enter().cuMemHostAlloc(address_.receive(), bytes, CU_MEMHOSTALLOC_DEVICEMAP),
        "allocate pinned memory");
  }
  [[nodiscard]] std::span<std::byte> bytes() const override {
    return {static_cast<std::byte*>(address_.get()), size_};
  }

 private:
  Owned<void*, &Driver::cuMemFreeHost> address_;
  std::size_t size_;
};

class CudaRegistration final : public HostRegistration {
 public:
  CudaRegistration(const Context& context, void* address) : address_(context, address) {}

 private:
  Owned<void*, &Driver::cuMemHostUnregister> address_;
};

class CudaKernel final : public Kernel {
 public:
  // `shape_for` gets the largest block that the kernel can run with, and its shared bytes.
  CudaKernel(const Context& context, const char* image, const std::string& symbol,
             const std::function<LaunchShape(std::uint64_t, int)>& shape_for)
      : module_(context), shape_(std::apply(shape_for, load(context, image, symbol))) {}

  [[nodiscard]] CUfunction function() const { return function_; }
  [[nodiscard]] const LaunchShape& shape() const override { return shape_; }

 private:
  std::pair<int, int> load(const Context& context, const char* image, const std::string& symbol) {
    const Driver& driver = context.enter();
    context.check(driver.cuModuleLoadData(module_.receive(), image), "load the kernel");
    context.check(driver.cuModuleGetFunction(&function_, module_.get(), symbol.c_str()),
                  "find the kernel");
    const auto attribute = [&](CUfunction_attribute which) {
      int value = 0;
      context.check(driver.cuFuncGetAttribute(&value, which, function_), "inspect the kernel");
      return value;
    };
    return {attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)};
  }

  Owned<CUmodule, &Driver::cuModuleUnload> module_;
  CUfunction function_ = nullptr;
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
    context_.check(context_.enter().cuMemcpyHtoDAsync(CudaMemory::address_of(to) + offset,
                                                      from.data(), from.size(), stream_.get()),
                   "copy to the GPU");
  }

  void download(std::span<std::byte> to, const DeviceMemory& from, std::size_t offset) override {
    context_.check(context_.enter().cuMemcpyDtoHAsync(
                       to.data(), CudaMemory::address_of(from) + offset, to.size(), stream_.get()),
                   "finish the kernel");
  }

  void fill(const DeviceMemory& memory, std::size_t offset, std::size_t bytes,
            std::byte value) override {
    context_.check(
        context_.enter().cuMemsetD8Async(CudaMemory::address_of(memory) + offset,
                                         static_cast<unsigned char>(value), bytes, stream_.get()),
        "clear GPU memory");
  }

  void launch(const Kernel& any_kernel, std::span<const KernelArgument> arguments,
              std::uint64_t first, std::uint64_t count) override {
    // Every parameter fits a little-endian word, of which the driver takes as much as it needs.
    words_.clear();
    for (const KernelArgument& argument : arguments) {
      words_.push_back(std::visit(Overloaded{
                                      [](const Scalar& scalar) { return scalar.bits; },
                                      [](const HostArray& array) {
                                        return reinterpret_cast<std::uint64_t>(array.bytes.data());
                                      },
                                      [](const DeviceMemory* memory) -> std::uint64_t {
                                        return CudaMemory::address_of(*memory);
                                      },
                                  },
                                  argument));
    }
    words_.insert(words_.end(), {first, count});
    parameters_.clear();
    for (std::uint64_t& word : words_) parameters_.push_back(&word);

    const auto& kernel = static_cast<const CudaKernel&>(any_kernel);
    const Grid grid = kernel.shape().grid_for(count);
    context_.check(context_.enter().cuLaunchKernel(kernel.function(), static_cast<unsigned>(grid.x),
                                                   static_cast<unsigned>(grid.y), 1,
                                                   static_cast<unsigned>(grid.block), 1, 1, 0,
                                                   stream_.get(), parameters_.data(), nullptr),
                   "launch the kernel");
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

  std::string compiler_identity() override { return compiler().identity(); }
  CompiledKernel compile(const KernelSource& source) override { return compiler().compile(source); }

  std::unique_ptr<Kernel> load(const CompiledKernel& compiled, std::uint32_t block) override {
    return std::make_unique<CudaKernel>(context_, compiled.binary.c_str(), compiled.symbol,
                                        [&](std::uint64_t largest, int shared_bytes) {
                                          return LaunchShape::of_user_kernel(
                                              block, {largest, most_x_, most_y_}, shared_bytes > 0);
                                        });
  }

  std::unique_ptr<Kernel> load_built_in(const std::string& name, Dtype dtype) override {
    return std::make_unique<CudaKernel>(
        context_, code_of_built_in(name).fatbin.begin(), name + "_" + name_of(dtype),
        [&](std::uint64_t largest, int /*shared_bytes*/) {
          return LaunchShape::of_built_in(dtype, {largest, most_x_, most_y_});
        });
  }

  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CudaStream>(context_); }

  std::unique_ptr<DeviceMemory> allocate(std::size_t bytes) override {
    return std::make_unique<CudaMemory>(context_, bytes);
  }

  std::unique_ptr<PinnedMemory> allocate_pinned(std::size_t bytes) override {
    return std::make_unique<CudaPinnedMemory>(context_, bytes);
  }

  std::unique_ptr<HostRegistration> register_host(std::span<std::byte> bytes) override {
    const CUresult result = context_.enter().cuMemHostRegister(bytes.data(), bytes.size(),
                                                               CU_MEMHOSTREGISTER_DEVICEMAP);
    return result == CUDA_SUCCESS ? std::make_unique<CudaRegistration>(context_, bytes.data())
                                  : nullptr;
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
