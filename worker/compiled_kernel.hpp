#pragma once

#include <string>
#include <tuple>
#include <vector>

namespace gpuherd {

struct CompiledKernel {
  std::string binary;
  std::string symbol;
  // As the compiler spells them: "float const*", "ulong".
  std::vector<std::string> parameter_types;

  static auto fields(auto& self) {
    return std::tie(self.binary, self.symbol, self.parameter_types);
  }
};

}  // namespace gpuherd
