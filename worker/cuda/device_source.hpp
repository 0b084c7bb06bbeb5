// What gpuherd does to a user's CUDA source before NVRTC sees it. Lines keep their numbers.
#pragma once

#include <string>

namespace gpuherd::cuda {

// The constants, in each loaded copy of such a source, that say where its launch lies in the grid.
inline constexpr const char* kFirstBlockSymbol = "gpuherd_first_block";
inline constexpr const char* kGridSizeSymbol = "gpuherd_grid_size";

// So that `blockIdx` and `gridDim` are those of the whole grid.
std::string cut_on_axis(const std::string& source, std::size_t axis);

inline constexpr const char* kFusedSymbol = "gpuherd_fused";

// With a kernel of that name, which calls `entry` for each job of a table; see kFused.
std::string fused(const std::string& source, const std::string& entry);

// Blanks the functions that are for the host, which NVRTC refuses.
std::string without_host_code(const std::string& source);

}  // namespace gpuherd::cuda
