// What the tile pipeline needs from CUDA or OpenCL. A Backend may be used from several threads at
// once, a Stream from one at a time. A plain Error is the job's own fault.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/error.hpp"
#include "gpuherd/model/jobs/argument.hpp"
#include "gpuherd/model/jobs/kernel_source.hpp"
#include "gpuherd/worker/compiled_kernel.hpp"
#include "gpuherd/worker/launch_shape.hpp"

namespace gpuherd {

// The same work may succeed in smaller pieces.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// A kernel has done damage, and nothing in this process can be trusted any more.
class KernelFault : public Error {
 public:
  using Error::Error;
};

// One that has been caught at it, so that the message says what to mend.
class StrayWrite : public KernelFault {
 public:
  using KernelFault::KernelFault;
};

class DeviceUnusable : public Error {
 public:
  using Error::Error;
};

// Owned through a pointer, and never copied.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;
};

class Kernel : public Resource {
 public:
  [[nodiscard]] virtual const LaunchShape& shape() const = 0;
};
class DeviceMemory : public Resource {};
class HostRegistration : public Resource {};

class PinnedMemory : public Resource {
 public:
  [[nodiscard]] virtual std::span<std::byte> bytes() const = 0;
};

// Memory that the kernel uses where it lies; see HostAccess.
struct HostArray {
  std::span<std::byte> bytes;
  bool written = false;
};

// The kernel's index 0 lies at `origin` bytes into the memory. For a kernel that was compiled to be
// cut, that may be before its start. Any other gets all of the memory.
struct DeviceArray {
  const DeviceMemory* memory = nullptr;
  std::int64_t origin = 0;
  std::uint64_t bytes = 0;  // of the whole array
};

using KernelArgument = std::variant<Scalar, HostArray, DeviceArray, LocalMemory>;

// Work is done in order, and not necessarily before `wait`.
class Stream : public Resource {
 public:
  virtual void upload(const DeviceMemory& to, std::size_t offset,
                      std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const DeviceMemory& from, std::size_t offset) = 0;
  virtual void fill(const DeviceMemory& memory, std::size_t offset, std::size_t bytes,
                    std::byte value) = 0;
  virtual void copy(const DeviceMemory& to, std::size_t to_offset, const DeviceMemory& from,
                    std::size_t from_offset, std::size_t bytes) = 0;
  // Without a grid, the kernel gets the first of the rows and their count after its arguments.
  virtual void launch(const Kernel& kernel, std::span<const KernelArgument> arguments,
                      const Geometry& geometry, Interval rows) = 0;
  // Gives the kernel's own variables their first values again. Nothing may be under way.
  virtual void restart(const Kernel& /*kernel*/) {}
  virtual void wait() = 0;
};

enum class HostAccess : std::uint8_t {
  none,
  over_the_bus,  // to pinned or registered memory
  native,        // to any memory, at full speed
};

class Backend : public Resource {
 public:
  [[nodiscard]] virtual HostAccess host_access() const = 0;
  // Whether its memory is plain addresses: it then has fences, and several streams may write to
  // parts of it at once.
  [[nodiscard]] virtual bool has_flat_memory() const = 0;

  // Whether it has fused kernels; see compiled_kernel.hpp.
  [[nodiscard]] virtual bool can_fuse() const { return false; }
  virtual std::unique_ptr<Kernel> load_fused_built_in(const std::string& /*name*/,
                                                      Dtype /*dtype*/) {
    return nullptr;
  }

  // Names the compiler and its target: whatever else decides what `compile` gives.
  virtual std::string compiler_identity() = 0;
  virtual CompiledKernel compile(const KernelSource& source, const KernelVariant& variant) = 0;
  // `block` 0 leaves the size of a block to the back end.
  virtual std::unique_ptr<Kernel> load(const CompiledKernel& compiled, std::uint32_t block) = 0;
  virtual std::unique_ptr<Kernel> load_built_in(const std::string& name, Dtype dtype) = 0;

  virtual std::unique_ptr<Stream> make_stream() = 0;
  // Where memory is flat, it leaves `fence` bytes on both sides unmapped, so that an access there
  // faults.
  virtual std::unique_ptr<DeviceMemory> allocate(std::size_t bytes, std::size_t fence) = 0;
  // Of which only `parts` are needed, in multiples of kLargestPage. Where memory is flat, the rest
  // is a fence too.
  virtual std::unique_ptr<DeviceMemory> allocate_parts(const Intervals& parts, std::size_t fence) {
    return allocate(parts.back().end, fence);
  }
  // By which another process may open memory that has no fence. Empty if none can.
  virtual std::string export_memory(const DeviceMemory& /*memory*/) { return ""; }
  // Null if this device cannot reach it.
  virtual std::unique_ptr<DeviceMemory> import_memory(std::string_view /*handle*/) {
    return nullptr;
  }
  virtual std::unique_ptr<PinnedMemory> allocate_pinned(std::size_t bytes) = 0;
  // Null if it cannot be done; copies to and from such memory still work.
  virtual std::unique_ptr<HostRegistration> register_host(std::span<std::byte> bytes) = 0;
};

// Lower than a device's own, it folds smaller grids.
inline constexpr std::uint64_t kNoGridLimit = UINT64_MAX;

// Checks that it got the device that `view` describes.
std::unique_ptr<Backend> open_backend(const DeviceView& view,
                                      std::uint64_t most_blocks_per_row = kNoGridLimit);

// `library` is the one OpenCL driver that this process was told to load.
ProbeReport probe(Api api, const std::string& library);

}  // namespace gpuherd
