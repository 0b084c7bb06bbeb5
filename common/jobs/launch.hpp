#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/common/jobs/argument.hpp"
#include "gpuherd/common/jobs/built_in.hpp"
#include "gpuherd/common/jobs/kernel_source.hpp"

namespace gpuherd {

// A kernel with its arguments, whether those lie in files or in shared buffers.
struct Launch {
  std::string kernel;  // a built-in kernel's name, or the id of a KernelSource
  std::vector<BoundArgument> arguments;

  [[nodiscard]] bool is_built_in() const { return find_built_in(kernel) != nullptr; }
  // Both take the first array that is split.
  [[nodiscard]] std::uint64_t rows() const;
  [[nodiscard]] Dtype element_type() const;
  // Of all split arrays together.
  [[nodiscard]] std::uint64_t row_bytes() const;
  [[nodiscard]] bool uses_files() const;

  template <class Visit>
  void for_each_array(Visit visit) const {
    for (const BoundArgument& argument : arguments) {
      if (const auto* array = std::get_if<BoundArray>(&argument)) visit(*array);
    }
  }

  static auto fields(auto& self) { return std::tie(self.kernel, self.arguments); }
};

// Throws unless the arrays can be split into tiles together.
void check_launch(const Launch& launch);

struct RunOnBuffers {
  Ticket ticket;
  Launch launch;
  std::vector<std::string> devices;
  std::optional<Api> api;
  std::int32_t priority = 0;
  std::optional<std::chrono::milliseconds> timeout;

  static auto fields(auto& self) {
    return std::tie(self.ticket, self.launch, self.devices, self.api, self.priority, self.timeout);
  }
};

}  // namespace gpuherd
