#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace gpuherd {

// A process's variables as a value. Nothing in gpuherd changes its own.
struct Environment {
  std::vector<std::string> entries;  // NAME=value

  static Environment current();

  [[nodiscard]] std::optional<std::string> get(std::string_view name) const;
  void set(std::string_view name, std::string_view value);
  void set_all(const Environment& others);
  void unset(std::string_view name);

  bool operator==(const Environment&) const = default;
  static auto fields(auto& self) { return std::tie(self.entries); }
};

// This process's variable; nothing if it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

}  // namespace gpuherd
