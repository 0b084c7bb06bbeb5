#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/common/devices/api.hpp"
#include "gpuherd/common/jobs/argument.hpp"

namespace gpuherd {

// A kernel that is compiled for one takes some of a grid's blocks on that axis for all of them.
using CutAxis = std::optional<std::size_t>;
// In its place, for a fused kernel. That runs one job in each row of a grid of two axes, and takes
// only a table. This has a word for each of the kernel's parameters, job after job.
inline constexpr std::size_t kFused = 3;

// What a source is compiled for.
struct KernelVariant {
  CutAxis axis;
  std::vector<Constant> constants;

  auto operator<=>(const KernelVariant&) const = default;
};

struct CompiledParameter {
  std::string name;      // in OpenCL; in CUDA, the symbol of a constant
  std::string spelling;  // as the compiler has it: "float const*", "real", "local float*"
  std::string type;      // of its value or what it points to, behind any typedef
  bool is_pointer = false;
  bool is_const = false;
  bool is_local = false;
  bool is_in_constant_memory = false;
  std::uint64_t bytes = 0;      // where the driver does not check that itself
  std::uint64_t alignment = 0;  // of that type, if it is known

  static auto fields(auto& self) {
    return std::tie(self.name, self.spelling, self.type, self.is_pointer, self.is_const,
                    self.is_local, self.is_in_constant_memory, self.bytes, self.alignment);
  }
};

struct CompiledKernel {
  Api api = Api::cuda;
  std::string binary;
  std::string symbol;
  std::vector<CompiledParameter> parameters;
  std::optional<std::uint32_t> cut_axis;
  // CUDA's variables that arguments set, and the positions of those.
  std::vector<CompiledParameter> constants;
  std::vector<std::uint32_t> constant_positions;
  bool has_state = false;       // it may write to a variable of its own
  bool asks_for_block = false;  // an OpenCL source that has get_local_size

  static auto fields(auto& self) {
    return std::tie(self.api, self.binary, self.symbol, self.parameters, self.cut_axis,
                    self.constants, self.constant_positions, self.has_state, self.asks_for_block);
  }
};

}  // namespace gpuherd
