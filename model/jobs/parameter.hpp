#pragma once

#include <string>
#include <tuple>

namespace gpuherd {

// One of the values that a sweep has given a job.
struct Parameter {
  std::string name;
  std::string value;     // as it was typed
  bool is_json = false;  // a number, say, and not text

  bool operator==(const Parameter&) const = default;
  static auto fields(auto& self) { return std::tie(self.name, self.value, self.is_json); }
};

}  // namespace gpuherd
