#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/model/jobs/parameter.hpp"

namespace gpuherd {

// A name such as `train[seed=2,lr=0.1]`, which stands for the jobs of `train` that have those
// values, in whatever order and whatever else they have.
struct ValueFilter {
  std::string sweep;
  // A name without a value, as in `train[seed]`, is for the job that waits to fill in.
  std::map<std::string, std::optional<std::string>> values;

  static std::optional<ValueFilter> parse(const std::string& text);
  // Gives the names without a value the ones that these have.
  void complete_from(const std::vector<Parameter>& parameters);
  [[nodiscard]] std::string text() const;

  // To look many up: filters of one kind select the jobs whose key is theirs.
  [[nodiscard]] std::string kind() const;
  [[nodiscard]] std::optional<std::string> key() const;
  [[nodiscard]] std::optional<std::string> key_of(const std::vector<Parameter>& parameters) const;
};

// Null if there is none of that name.
const Parameter* find_parameter(const std::vector<Parameter>& parameters, std::string_view name);

}  // namespace gpuherd
