// Whether a job's arguments fit its kernel's parameters.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/common/jobs/kernel_call.hpp"
#include "gpuherd/worker/compiled_kernel.hpp"

namespace gpuherd {

class Signature {
 public:
  Signature(std::string entry, const CompiledKernel& compiled);

  // Throws an Error that names the first argument that does not fit. Returns for each whether it is
  // an array that the kernel must not write, but could.
  [[nodiscard]] std::vector<bool> check(const KernelCall& call) const;

 private:
  struct Parameter {
    std::string spelling;
    bool is_pointer = false;
    bool is_const = false;
    std::optional<Dtype> dtype;    // nothing for a struct, void or a name of the user's own
    std::optional<Dtype> element;  // the same, or that of a vector such as float4
    bool is_local = false;
    std::optional<std::uint64_t> bytes;
  };

  static Parameter parse(const std::string& spelling);
  static std::string mismatch(const Parameter& parameter, const BoundArgument& argument);
  void check_count(const KernelCall& call) const;
  [[nodiscard]] std::string text() const;

  std::string entry_;
  bool skips_local_;  // CUDA has `shared_bytes` in its place
  std::vector<Parameter> parameters_;
};

}  // namespace gpuherd
