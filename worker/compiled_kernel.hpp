#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/common/devices/api.hpp"
#include "gpuherd/model/jobs/argument.hpp"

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
  std::uint64_t bytes = 0;       // where the driver does not check that itself
  std::uint64_t alignment = 0;   // of that type, if it is known
  std::uint64_t type_bytes = 0;  // the same

  static auto fields(auto& self) {
    return std::tie(self.name, self.spelling, self.type, self.is_pointer, self.is_const,
                    self.is_local, self.is_in_constant_memory, self.bytes, self.alignment,
                    self.type_bytes);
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
  // CUDA's variables that it uses, and those among them that it may write to.
  std::vector<std::string> variables;
  std::vector<std::string> written_variables;
  // Whether an OpenCL source names anything about work-groups, and whether that is their size.
  bool knows_of_groups = false;
  bool queries_group_size = false;

  [[nodiscard]] bool has_state() const { return !written_variables.empty(); }

  static auto fields(auto& self) {
    return std::tie(self.api, self.binary, self.symbol, self.parameters, self.cut_axis,
                    self.constants, self.constant_positions, self.variables, self.written_variables,
                    self.knows_of_groups, self.queries_group_size);
  }
};

}  // namespace gpuherd
