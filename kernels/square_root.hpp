// The built-in kernel, embedded in the program.
#pragma once

#include <cstddef>
#include <string_view>

namespace gpuherd {

inline constexpr std::size_t kSquareRootBytesPerThread = 16;

// Entries "sqrt_float32" and "sqrt_float64". Only in builds with CUDA.
std::string_view square_root_fatbin();
// The lowest compute capability that the fatbin runs on, such as 75.
int square_root_lowest_architecture();

// Entry "square_roots".
std::string_view square_root_opencl();

}  // namespace gpuherd
