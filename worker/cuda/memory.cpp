#include "gpuherd/worker/cuda/memory.hpp"

#include <cstring>
#include <deque>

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
  explicit FencedMemory(const Context& context) : context_(context) {}
  ~FencedMemory() override {
    const Driver& driver = context_.enter();
    for (const Interval& part : mapped_) driver.cuMemUnmap(address + part.begin, part.size());
    if (range_ != 0) driver.cuMemAddressFree(range_, range_bytes_);
  }

  void map(Intervals parts, std::size_t fence) {
    const Driver& driver = context_.enter();
    CUmemAllocationProp kind{};
    kind.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    kind.location.id = context_.device();
    std::size_t page = 0;
    context_.check(
        driver.cuMemGetAllocationGranularity(&page, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        kAllocating);
    for (Interval& part : parts) part = {part.begin / page * page, round_up(part.end, page)};
    fence = round_up(fence, page);
    range_bytes_ = parts.back().end + (2 * fence);
    context_.check(driver.cuMemAddressReserve(&range_, range_bytes_, 0, 0, 0), kAllocating);
    address = range_ + fence;
    const CUmemAccessDesc access{kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    for (const Interval& part : merged(std::move(parts))) {
      Pages& pages = pages_.emplace_back(context_);
      context_.check(driver.cuMemCreate(pages.receive(), part.size(), &kind, 0), kAllocating);
      context_.check(driver.cuMemMap(address + part.begin, part.size(), 0, pages.get(), 0),
                     kAllocating);
      mapped_.push_back(part);
      context_.check(driver.cuMemSetAccess(address + part.begin, part.size(), &access, 1),
                     kAllocating);
    }
  }

 private:
  using Pages = Owned<CUmemGenericAllocationHandle, &Driver::cuMemRelease>;

  const Context& context_;
  std::deque<Pages> pages_;
  Intervals mapped_;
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
  return allocate_parts(context, {{0, std::max<std::size_t>(bytes, 1)}}, fence);
}

std::unique_ptr<DeviceMemory> allocate_parts(const Context& context, const Intervals& parts,
                                             std::size_t fence) {
  if (fence > 0 &&
      context.attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED) != 0) {
    auto memory = std::make_unique<FencedMemory>(context);
    memory->map(parts, fence);
    return memory;
  }
  CUdeviceptr address = 0;
  context.check(context.enter().cuMemAlloc(&address, parts.back().end), kAllocating);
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
