#pragma once

#include <cstdint>
#include <string_view>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/worker/cuda/driver.hpp"

namespace gpuherd::cuda {

// The driver with one device's context, which `enter` makes the calling thread's current one.
class Context {
 public:
  explicit Context(const DeviceView& wanted);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { driver_.cuDevicePrimaryCtxRelease(device_); }

  [[nodiscard]] const Driver& enter() const {
    driver_.cuCtxSetCurrent(context_);
    return driver_;
  }
  void check(CUresult result, std::string_view doing) const { driver_.check(result, doing); }
  [[nodiscard]] CUdevice device() const { return device_; }
  [[nodiscard]] std::uint64_t attribute(CUdevice_attribute which) const {
    return driver_.attribute(device_, which);
  }

 private:
  Driver driver_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

// A driver handle, released by the driver function that `Release` points at.
template <class Handle, auto Release>
class Owned {
 public:
  explicit Owned(const Context& context, Handle handle = {}) : context_(context), handle_(handle) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle_) (context_.enter().*Release)(handle_);
  }

  [[nodiscard]] Handle get() const { return handle_; }
  Handle* receive() { return &handle_; }

 private:
  const Context& context_;
  Handle handle_;
};

}  // namespace gpuherd::cuda
