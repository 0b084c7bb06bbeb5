#pragma once

#include <dlfcn.h>

#include <string>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {

// A driver loaded at run time, so that the same program starts where there is none. It stays
// loaded, since drivers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_LAZY)) {
    if (handle_ == nullptr) problem_ = dlerror();
  }

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] const std::string& problem() const { return problem_; }

  // Null if the library lacks it.
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(dlsym(handle_, symbol));
  }

  template <class Function>
  Function* require(const char* symbol) const {
    auto* function = find<Function>(symbol);
    if (function == nullptr) fail("the driver lacks {}; install a newer one", symbol);
    return function;
  }

 private:
  void* handle_;
  std::string problem_;
};

}  // namespace gpuherd
