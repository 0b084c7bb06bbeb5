// Whether a job's arguments fit its kernel's parameters.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuherd/model/jobs/kernel_call.hpp"
#include "gpuherd/worker/compiled_kernel.hpp"

namespace gpuherd {

class Signature {
 public:
  Signature(std::string entry, const CompiledKernel& compiled);

  // Throws an Error that names the first argument that does not fit. Returns for each whether it is
  // an array that the kernel must not write, but could.
  [[nodiscard]] std::vector<bool> check(const KernelCall& call) const;

 private:
  void check_count(const KernelCall& call) const;
  void check_constant(const KernelCall& call, std::size_t number) const;
  // CUDA has `shared_bytes` in place of local memory, and variables for the constants.
  [[nodiscard]] bool is_passed(const KernelCall& call, std::size_t position) const;
  [[nodiscard]] std::string text() const;

  std::string entry_;
  Api api_;
  std::vector<CompiledParameter> parameters_;
  std::vector<CompiledParameter> constants_;
};

}  // namespace gpuherd
