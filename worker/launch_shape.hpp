#pragma once

#include <algorithm>
#include <cstdint>

#include "gpuherd/common/arrays/dtype.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/kernels/grid.hpp"
#include "gpuherd/kernels/square_root.hpp"

namespace gpuherd {

// How a loaded kernel's rows become a grid, on any back end.
class LaunchShape {
 public:
  // One thread per row, in one dimension. `wanted` 0 stands for the default block.
  static LaunchShape of_user_kernel(std::uint64_t wanted, const GridLimits& largest) {
    if (wanted > largest.block) {
      fail("\"block\" is {}, but this kernel can have at most {} threads in a block on this device",
           wanted, largest.block);
    }
    return {{wanted != 0 ? wanted : std::min(kDefaultBlock, largest.block), largest.most_x, 1}, 1};
  }

  static LaunchShape of_square_root(Dtype dtype, const GridLimits& largest) {
    return {{std::min(kDefaultBlock, largest.block), largest.most_x, largest.most_y},
            kSquareRootBytesPerThread / size_of(dtype)};
  }

  [[nodiscard]] Grid grid_for(std::uint64_t rows) const {
    const auto grid = tile_grid(divide_rounding_up(rows, rows_per_thread_), limits_);
    if (!grid) fail("{} rows do not fit into one launch on this device", rows);
    return *grid;
  }

 private:
  static constexpr std::uint64_t kDefaultBlock = 256;

  LaunchShape(const GridLimits& limits, std::uint64_t rows_per_thread)
      : limits_(limits), rows_per_thread_(rows_per_thread) {}

  GridLimits limits_;
  std::uint64_t rows_per_thread_;
};

}  // namespace gpuherd
