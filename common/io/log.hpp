#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace gpuherd {

// To standard error, with the time.
void log_line(std::string_view text);

template <class... Args>
void log(fmt::format_string<Args...> text, Args&&... args) {
  log_line(fmt::format(text, std::forward<Args>(args)...));
}

// Makes this file standard error. Whenever it has grown large, it is moved to `path`.old.
void log_to_file(const std::string& path);

}  // namespace gpuherd
