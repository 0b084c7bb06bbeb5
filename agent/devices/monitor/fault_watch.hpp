#pragma once

#include <map>
#include <optional>
#include <string>

#include "gpuherd/common/devices/nvml_library.hpp"

namespace gpuherd {

// Watches cards for the errors after which they are not to be trusted. It never waits for one.
class FaultWatch {
 public:
  explicit FaultWatch(const NvmlLibrary& nvml) : nvml_(nvml) {}

  // What has happened to the device since it was last asked about, or an empty text. The first
  // question begins the watch, so earlier errors are never reported.
  std::string take_fault(NvmlLibrary::Handle device);

 private:
  struct Watched {
    NvmlLibrary::Handle card = nullptr;  // the device itself, unless that is a MIG instance
    std::optional<unsigned> instance;
    std::optional<unsigned long long> ecc_errors;
    std::string xid;  // the first since the last question
  };

  Watched begin_watch(NvmlLibrary::Handle device);
  void read_events();

  const NvmlLibrary& nvml_;
  struct NvmlEventSet* events_ = nullptr;
  std::map<NvmlLibrary::Handle, Watched> watched_;
};

}  // namespace gpuherd
