#include "gpuherd/worker/cuda/memory.hpp"

#include <cstring>

namespace gpuherd::cuda {
namespace {

constexpr std::string_view kAllocating = "allocate GPU memory";

struct CudaMemory : DeviceMemory {
  CUdeviceptr address = 0;
};

// Allocated here, or opened from another process.
template <auto Release>
class PlainMemory final : public CudaMemory {
 public:
  PlainMemory(const Context& context, CUdeviceptr start) : owner_(context, start) {
    address = start;
  }

 private:
  Owned<CUdeviceptr, Release> owner_;
};

// Mapped into the middle of a range of addresses that nothing else gets.
class FencedMemory final : public CudaMemory {
 public:
  explicit FencedMemory(const Context& context) : context_(context), pages_(context) {}
  ~FencedMemory() override {
    const Driver& driver = context_.enter();
    if (address != 0) driver.cuMemUnmap(address, bytes_);
    if (range_ != 0) driver.cuMemAddressFree(range_, range_bytes_);
  }

  void map(std::size_t bytes, std::size_t fence) {
    const Driver& driver = context_.enter();
    CUmemAllocationProp kind{};
    kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    kind.location.id = context_.device();
    std::size_t page = 0;
    context_.check(
        driver.cuMemGetAllocationGranularity(&page, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        kAllocating);
    bytes_ = round_up(bytes, page);
    fence = round_up(fence, page);
    range_bytes_ = bytes_ + (2 * fence);
    context_.check(driver.cuMemCreate(pages_.receive(), bytes_, &kind, 0), kAllocating);
    context_.check(driver.cuMemAddressReserve(&range_, range_bytes_, 0, 0, 0), kAllocating);
    context_.check(driver.cuMemMap(range_ + fence, bytes_, 0, pages_.get(), 0), kAllocating);
    address = range_ + fence;
    const CUmemAccessDesc access{kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    context_.check(driver.cuMemSetAccess(address, bytes_, &access, 1), kAllocating);
  }

 private:
  const Context& context_;
  Owned<CUmemGenericAllocationHandle, &Driver::cuMemRelease> pages_;
  std::size_t bytes_ = 0;
  CUdeviceptr range_ = 0;
  std::size_t range_bytes_ = 0;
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

}  // namespace

CUdeviceptr address_of(const DeviceMemory& memory) {
  return static_cast<const CudaMemory&>(memory).address;
}

std::unique_ptr<DeviceMemory> allocate(const Context& context, std::size_t bytes,
                                       std::size_t fence) {
  bytes = std::max<std::size_t>(bytes, 1);
  if (fence > 0 &&
      context.attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED) != 0) {
    auto memory = std::make_unique<FencedMemory>(context);
    memory->map(bytes, fence);
    return memory;
  }
  CUdeviceptr address = 0;
  context.check(context.enter().cuMemAlloc(&address, bytes), kAllocating);
  return std::make_unique<PlainMemory<&Driver::cuMemFree>>(context, address);
}

std::string export_memory(const Context& context, const DeviceMemory& memory) {
  CUipcMemHandle handle{};
  if (context.enter().cuIpcGetMemHandle(&handle, address_of(memory)) != CUDA_SUCCESS) return "";
  return {std::begin(handle.reserved), std::end(handle.reserved)};
}

std::unique_ptr<DeviceMemory> import_memory(const Context& context, std::string_view handle) {
  CUipcMemHandle opened{};
  if (handle.size() != sizeof opened) return nullptr;
  std::memcpy(&opened, handle.data(), sizeof opened);
  CUdeviceptr address = 0;
  if (context.enter().cuIpcOpenMemHandle(&address, opened, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) !=
      CUDA_SUCCESS)
    return nullptr;
  return std::make_unique<PlainMemory<&Driver::cuIpcCloseMemHandle>>(context, address);
}

std::unique_ptr<PinnedMemory> allocate_pinned(const Context& context, std::size_t bytes) {
  return std::make_unique<CudaPinnedMemory>(context, bytes);
}

std::unique_ptr<HostRegistration> register_host(const Context& context,
                                                std::span<std::byte> bytes) {
  const CUresult result =
      context.enter().cuMemHostRegister(bytes.data(), bytes.size(), CU_MEMHOSTREGISTER_DEVICEMAP);
  return result == CUDA_SUCCESS ? std::make_unique<CudaRegistration>(context, bytes.data())
                                : nullptr;
}

}  // namespace gpuherd::cuda
