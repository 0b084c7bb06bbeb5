#include "gpuherd/worker/cuda/driver.hpp"

#include "gpuherd/worker/backend.hpp"

namespace gpuherd::cuda {
namespace {

// After one of these, every further call of the process fails too.
bool is_sticky(int result) {
  return result == 214 || result == 226 || result == 700 || result == 702 || result == 710 ||
         (result >= 714 && result <= 719) || result == 721 || result == 810 || result == 911 ||
         result == CUDA_ERROR_UNKNOWN;
}

}  // namespace

void DeviceApi::check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  const std::string message =
      fmt::format("cannot {}: {} (CUDA error {})", doing, text != nullptr ? text : "unknown",
                  static_cast<int>(result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  if (is_sticky(result)) throw KernelFault(message);
  throw Error(message);
}

int DeviceApi::attribute(CUdevice device, CUdevice_attribute which) const {
  int value = 0;
  return cuDeviceGetAttribute(&value, which, device) == CUDA_SUCCESS ? value : 0;
}

}  // namespace gpuherd::cuda
