#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "gpuherd/model/jobs/kernel_source.hpp"
#include "gpuherd/worker/compiled_kernel.hpp"

namespace gpuherd::cuda {

// NVIDIA's run-time compiler, loaded at run time. It needs no GPU.
class Nvrtc {
 public:
  // `architecture` is a compute capability, such as 90.
  explicit Nvrtc(int architecture);

  [[nodiscard]] std::string identity() const;
  // A failure carries the compiler's own lines.
  [[nodiscard]] CompiledKernel compile(const KernelSource& source,
                                       const KernelVariant& variant) const;

 private:
  struct Functions;

  // The compiler's log if it fails. `absent` headers are taken to be empty.
  [[nodiscard]] std::variant<CompiledKernel, std::string> attempt(
      const KernelSource& source, const std::string& text, const KernelVariant& variant,
      const std::vector<std::string>& absent) const;

  std::shared_ptr<const Functions> nvrtc_;
  std::string target_;  // "sm_90", or "compute_90" for a device newer than the compiler
};

}  // namespace gpuherd::cuda
