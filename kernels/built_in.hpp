// The code of the built-in kernels, embedded in the program.
#pragma once

#include <cstddef>
#include <string_view>

namespace gpuherd {

inline constexpr std::size_t kBuiltInBytesPerThread = 16;

struct BuiltInCode {
  std::string_view opencl;  // entry "each_element"
  std::string_view fatbin;  // entries such as "NAME_float32"; empty in a build without CUDA
};

BuiltInCode code_of_built_in(std::string_view name);
// The lowest compute capability that the fatbins run on, such as 75. Only in builds with CUDA.
int lowest_built_in_architecture();

}  // namespace gpuherd
