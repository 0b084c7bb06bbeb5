#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace gpuherd {

// A kernel that is compiled for one takes some of a grid's blocks on that axis for all of them.
using CutAxis = std::optional<std::size_t>;
// In its place, for a fused kernel. That runs one job in each row of a grid of two axes, and takes
// only a table. This has a word for each of the kernel's parameters, job after job.
inline constexpr std::size_t kFused = 3;

struct CompiledKernel {
  std::string binary;
  std::string symbol;
  // As the compiler spells them: "float const*", "ulong", "local float*".
  std::vector<std::string> parameter_types;
  std::vector<std::uint64_t> parameter_bytes;  // where the driver does not check them itself
  std::optional<std::uint32_t> cut_axis;

  static auto fields(auto& self) {
    return std::tie(self.binary, self.symbol, self.parameter_types, self.parameter_bytes,
                    self.cut_axis);
  }
};

}  // namespace gpuherd
