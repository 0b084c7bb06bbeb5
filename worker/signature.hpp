// Whether a job's arguments fit its kernel's parameters.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/jobs/argument.hpp"

namespace gpuherd {

class Signature {
 public:
  Signature(std::string entry, const std::vector<std::string>& parameter_types);

  // Throws an Error that names the first argument that does not fit.
  void check(const std::vector<BoundArgument>& arguments) const;

  [[nodiscard]] bool may_write(std::size_t argument) const {
    return !parameters_[argument].is_const;
  }

 private:
  struct Parameter {
    std::string spelling;
    bool is_pointer = false;
    bool is_const = false;
    std::optional<Dtype> dtype;  // nothing for a struct, void or a name of the user's own
  };

  static Parameter parse(const std::string& spelling);
  static std::string mismatch(const Parameter& parameter, const BoundArgument& argument);
  [[nodiscard]] std::string text() const;

  std::string entry_;
  std::vector<Parameter> parameters_;
};

}  // namespace gpuherd
