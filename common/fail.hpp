#pragma once

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/common/error.hpp"

namespace gpuherd {

inline std::string errno_text(int code) {
  return std::generic_category().message(code);
}

template <class Exception = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> text, Args&&... args) {
  throw Exception(fmt::format(text, std::forward<Args>(args)...));
}

// Appends the cause that the last system call left in errno.
template <class... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> text, Args&&... args) {
  const int code = errno;
  throw Error(fmt::format(text, std::forward<Args>(args)...) + ": " + errno_text(code));
}

}  // namespace gpuherd
