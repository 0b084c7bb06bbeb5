// What gpuherd does to a user's CUDA source before NVRTC sees it. Lines keep their numbers.
#pragma once

#include <string>

namespace gpuherd::cuda {

// The constants, in each loaded copy of such a source, that say where its launch lies in the grid.
inline constexpr const char* kFirstBlockSymbol = "gpuherd_first_block";
inline constexpr const char* kGridSizeSymbol = "gpuherd_grid_size";

// So that `blockIdx` and `gridDim` are those of the whole grid.
std::string cut_on_axis(const std::string& source, std::size_t axis);

// Blanks the functions that are for the host, which NVRTC refuses.
std::string without_host_code(const std::string& source);

}  // namespace gpuherd::cuda
