#pragma once

// `{name}` and `{name:format}` in the strings of a job.

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "gpuherd/common/json/document.hpp"

namespace gpuherd {

struct Placeholder {
  std::string_view name;
  std::string_view format;

  // From what stands between the braces. What follows a colon is a part of the name unless it is a
  // format, so that `{seed: 3}` in a script stays as it is.
  static Placeholder of(std::string_view braced);

  // Throws if the format does not suit the value.
  [[nodiscard]] std::string filled_with(const std::string& value) const;
};

// What stands between the braces that open at `at`. Nothing for the shell's own ${name}.
std::optional<std::string_view> braced_at(std::string_view text, std::size_t at);

// Adds what stands between braces anywhere in `value`.
void collect_braced(const JsonValue& value, std::set<std::string>& texts);
// Adds the names of the placeholders anywhere in `value`, and "$name" for each ${name}.
void collect_placeholders(const JsonValue& value, std::set<std::string>& names);

bool is_identifier(std::string_view name);

}  // namespace gpuherd
