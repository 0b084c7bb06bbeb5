// The header of NumPy's .npy format, versions 1 to 3.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "gpuherd/common/arrays/layout.hpp"

namespace gpuherd {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
// Enough of a file to learn the length of its header.
inline constexpr std::size_t kNpyPreambleBytes = 12;

// `start` is the beginning of the file. The length includes the preamble.
std::size_t npy_header_bytes(std::string_view start);
ArrayLayout parse_npy_header(std::string_view start);

std::string format_npy_header(const ArrayLayout& layout);

}  // namespace gpuherd
