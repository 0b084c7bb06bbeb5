#pragma once

#include <optional>

#include "gpuherd/common/posix/shared_library.hpp"
#include "gpuherd/common/wire/monitor_protocol.hpp"

namespace gpuherd {

// NVIDIA's management library, loaded at run time. Without it, no device is known.
class Nvml {
 public:
  Nvml();

  [[nodiscard]] std::optional<DeviceSample> sample(const MonitoredDevice& device) const;
  [[nodiscard]] bool are_linked(const MonitoredDevice& a, const MonitoredDevice& b) const;

 private:
  using Handle = struct NvmlDevice*;

  // Whether the function exists and succeeded.
  template <class... Args>
  bool call(const char* symbol, Args... args) const {
    auto* function = library_ ? library_.find<int(Args...)>(symbol) : nullptr;
    return function != nullptr && function(args...) == 0;
  }

  [[nodiscard]] Handle find(const MonitoredDevice& device) const;
  void add_processes(Handle device, const std::string& kind, DeviceSample& sample) const;

  SharedLibrary library_{"libnvidia-ml.so.1"};
  bool started_;
};

}  // namespace gpuherd
