// The kinds of memory that Backend hands out, on CUDA.
#pragma once

#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/cuda/context.hpp"

namespace gpuherd::cuda {

CUdeviceptr address_of(const DeviceMemory& memory);

std::unique_ptr<DeviceMemory> allocate(const Context& context, std::size_t bytes,
                                       std::size_t fence);
std::unique_ptr<DeviceMemory> allocate_parts(const Context& context, const Intervals& parts,
                                             std::size_t fence);
std::string export_memory(const Context& context, const DeviceMemory& memory);
std::unique_ptr<DeviceMemory> import_memory(const Context& context, std::string_view handle);
std::unique_ptr<PinnedMemory> allocate_pinned(const Context& context, std::size_t bytes);
std::unique_ptr<HostRegistration> register_host(const Context& context, std::span<std::byte> bytes);

}  // namespace gpuherd::cuda
