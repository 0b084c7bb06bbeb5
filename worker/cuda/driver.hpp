// CUDA's driver API, loaded at run time.
#pragma once

#include <cuda.h>

#include <string_view>

#include "gpuherd/common/posix/shared_library.hpp"

namespace gpuherd::cuda {

// cuda.h renames many functions by macro; the second step spells out the name after that.
#define GPUHERD_SPELL(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a member
#define GPUHERD_CUDA_FUNCTION(name) \
  decltype(::name)* name = library.require<decltype(::name)>(GPUHERD_SPELL(name))
// NOLINTEND(bugprone-macro-parentheses)

inline constexpr const char* kDriverLibrary = "libcuda.so.1";

// Enough to list devices. Any driver has these.
struct DeviceApi {
  SharedLibrary library;
  GPUHERD_CUDA_FUNCTION(cuInit);
  GPUHERD_CUDA_FUNCTION(cuGetErrorString);
  GPUHERD_CUDA_FUNCTION(cuDriverGetVersion);
  GPUHERD_CUDA_FUNCTION(cuDeviceGetCount);
  GPUHERD_CUDA_FUNCTION(cuDeviceGet);
  GPUHERD_CUDA_FUNCTION(cuDeviceGetName);
  GPUHERD_CUDA_FUNCTION(cuDeviceGetAttribute);
  GPUHERD_CUDA_FUNCTION(cuDeviceTotalMem);

  // Throws the kind of Error that backend.hpp has for such a result.
  void check(CUresult result, std::string_view doing) const;
  // 0 if the driver does not know the attribute.
  [[nodiscard]] int attribute(CUdevice device, CUdevice_attribute which) const;
};

struct Driver : DeviceApi {
  GPUHERD_CUDA_FUNCTION(cuDevicePrimaryCtxRetain);
  GPUHERD_CUDA_FUNCTION(cuDevicePrimaryCtxRelease);
  GPUHERD_CUDA_FUNCTION(cuCtxSetCurrent);
  GPUHERD_CUDA_FUNCTION(cuModuleLoadData);
  GPUHERD_CUDA_FUNCTION(cuModuleUnload);
  GPUHERD_CUDA_FUNCTION(cuModuleGetFunction);
  GPUHERD_CUDA_FUNCTION(cuFuncGetAttribute);
  GPUHERD_CUDA_FUNCTION(cuFuncSetAttribute);
  GPUHERD_CUDA_FUNCTION(cuModuleGetGlobal);
  GPUHERD_CUDA_FUNCTION(cuLaunchKernel);
  GPUHERD_CUDA_FUNCTION(cuMemAlloc);
  GPUHERD_CUDA_FUNCTION(cuMemFree);
  GPUHERD_CUDA_FUNCTION(cuMemGetAllocationGranularity);
  GPUHERD_CUDA_FUNCTION(cuMemAddressReserve);
  GPUHERD_CUDA_FUNCTION(cuMemAddressFree);
  GPUHERD_CUDA_FUNCTION(cuMemCreate);
  GPUHERD_CUDA_FUNCTION(cuMemRelease);
  GPUHERD_CUDA_FUNCTION(cuMemMap);
  GPUHERD_CUDA_FUNCTION(cuMemUnmap);
  GPUHERD_CUDA_FUNCTION(cuMemSetAccess);
  GPUHERD_CUDA_FUNCTION(cuIpcGetMemHandle);
  GPUHERD_CUDA_FUNCTION(cuIpcOpenMemHandle);
  GPUHERD_CUDA_FUNCTION(cuIpcCloseMemHandle);
  GPUHERD_CUDA_FUNCTION(cuMemHostAlloc);
  GPUHERD_CUDA_FUNCTION(cuMemFreeHost);
  GPUHERD_CUDA_FUNCTION(cuMemHostRegister);
  GPUHERD_CUDA_FUNCTION(cuMemHostUnregister);
  GPUHERD_CUDA_FUNCTION(cuMemcpyHtoDAsync);
  GPUHERD_CUDA_FUNCTION(cuMemcpyDtoHAsync);
  GPUHERD_CUDA_FUNCTION(cuMemcpyDtoDAsync);
  GPUHERD_CUDA_FUNCTION(cuMemsetD8Async);
  GPUHERD_CUDA_FUNCTION(cuStreamCreate);
  GPUHERD_CUDA_FUNCTION(cuStreamDestroy);
  GPUHERD_CUDA_FUNCTION(cuStreamQuery);
  GPUHERD_CUDA_FUNCTION(cuEventCreate);
  GPUHERD_CUDA_FUNCTION(cuEventDestroy);
  GPUHERD_CUDA_FUNCTION(cuEventRecord);
  GPUHERD_CUDA_FUNCTION(cuEventSynchronize);
};

}  // namespace gpuherd::cuda
