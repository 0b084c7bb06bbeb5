// The kernels that come with gpuherd; kernels/ has their code. Each turns one array of float32 or
// float64 into another, element by element, and rounds correctly where the device can.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "gpuherd/model/jobs/kernel_source.hpp"

namespace gpuherd {

struct BuiltInKernel {
  std::string_view name;
  std::string_view results;
  std::uint64_t least_rows = 1;  // fewer are done sooner than a tile is sent
};

inline constexpr std::array kBuiltInKernels{BuiltInKernel{kSquareRoot, "square roots", 1U << 18U}};

// Null for the id of a KernelSource.
inline const BuiltInKernel* find_built_in(std::string_view kernel) {
  const auto* found = std::ranges::find(kBuiltInKernels, kernel, &BuiltInKernel::name);
  return found != kBuiltInKernels.end() ? found : nullptr;
}

}  // namespace gpuherd
