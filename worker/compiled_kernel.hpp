#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace gpuherd {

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
