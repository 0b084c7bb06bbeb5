#include "gpuherd/worker/cuda/context.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/worker/cuda/probe.hpp"

namespace gpuherd::cuda {
namespace {

SharedLibrary load_driver() {
  SharedLibrary library(kDriverLibrary);
  if (!library) fail("cannot load the CUDA driver: {}", library.problem());
  return library;
}

}  // namespace

Context::Context(const DeviceView& wanted) : driver_{{load_driver()}} {
  driver_.check(driver_.cuInit(0), "start CUDA");
  const std::vector<DeviceView> views = list_devices(driver_);
  const auto found = std::ranges::find_if(views, [&](const DeviceView& view) {
    return view.uuid == wanted.uuid && view.pci == wanted.pci;
  });
  if (found == views.end()) fail("CUDA no longer lists this device");
  driver_.check(driver_.cuDeviceGet(&device_, static_cast<int>(found->ordinal)), "find the device");
  driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, device_), "create a context");
}

}  // namespace gpuherd::cuda
