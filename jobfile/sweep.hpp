#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/shell/shell_context.hpp"

namespace gpuherd {

// Every combination of some named values. The last name varies fastest.
class Sweep {
 public:
  // Null gives the sweep of one job, with nothing to fill in.
  // The values of a call's sweep may be any JSON, and others' only words.
  Sweep(const JsonValue* description, bool is_for_call);

  [[nodiscard]] bool has(const std::string& name) const {
    return std::ranges::count(axes_, name, &Axis::name) > 0;
  }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  // "lr=0.1,seed=3".
  [[nodiscard]] std::string label(std::uint64_t combination) const;

  // A copy of `job` with every {name} replaced. A string that is nothing but a placeholder takes
  // the value's type, and the values in a shell command are quoted.
  [[nodiscard]] JsonValue fill(const JsonValue& job, std::uint64_t combination) const;

  // Adds the values to the "kwargs" of a call, apart from those whose names it has.
  void pass_as_keywords(JsonValue& job, std::uint64_t combination) const;
  // A warning for each name that no placeholder in `job` uses.
  [[nodiscard]] std::vector<std::string> describe_unused_names(const JsonValue& job) const;

 private:
  struct Axis {
    std::string name;
    std::vector<JsonValue> listed;  // or else a range
    std::int64_t from = 0;
    std::int64_t step = 1;
    std::uint64_t size = 0;
    std::uint64_t stride = 1;
  };

  static Axis read_axis(const JsonValue& description, bool is_for_call);
  static JsonValue value_of(const Axis& axis, std::uint64_t combination);
  [[nodiscard]] const Axis* placeholder_at(std::string_view text, std::size_t at) const;
  void fill_value(JsonValue& value, std::uint64_t combination,
                  std::optional<ShellContext> shell) const;

  std::vector<Axis> axes_;
  std::uint64_t size_ = 1;
};

}  // namespace gpuherd
