#pragma once

#include "gpuherd/common/posix/shared_library.hpp"

namespace gpuherd {

// NVIDIA's management library, loaded at run time. Without it, every call fails.
class NvmlLibrary {
 public:
  using Handle = struct NvmlDevice*;

  NvmlLibrary() : started_(static_cast<bool>(library_)) { started_ = call("nvmlInit_v2"); }

  // The library is there, and has answered with an error.
  [[nodiscard]] bool has_failed_to_start() const { return library_ && !started_; }

  // Whether the function exists and succeeded.
  template <class... Args>
  bool call(const char* symbol, Args... args) const {
    return status_of(symbol, args...) == 0;
  }

  // The function's nvmlReturn_t.
  template <class... Args>
  int status_of(const char* symbol, Args... args) const {
    constexpr int kFunctionNotFound = 13;
    auto* function = started_ ? library_.find<int(Args...)>(symbol) : nullptr;
    return function != nullptr ? function(args...) : kFunctionNotFound;
  }

 private:
  SharedLibrary library_{"libnvidia-ml.so.1"};
  bool started_;
};

}  // namespace gpuherd
