#pragma once

#include <optional>
#include <string>

#include "gpuherd/worker/compiled_kernel.hpp"

namespace gpuherd {

// Compiled kernels on disk, shared by all workers. A cache that cannot be read or written only
// costs time. The least recently used entries go once it is too large.
class KernelCache {
 public:
  explicit KernelCache(std::string folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::optional<CompiledKernel> find(const std::string& key) const;
  void store(const std::string& key, const CompiledKernel& kernel) const;

 private:
  void trim() const;

  std::string folder_;
};

}  // namespace gpuherd
