#pragma once

#include <algorithm>
#include <cstdint>

#include "gpuherd/common/arrays/dtype.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/kernels/built_in.hpp"
#include "gpuherd/kernels/grid.hpp"

namespace gpuherd {

// How a loaded kernel's rows become a grid, on any back end.
class LaunchShape {
 public:
  // One thread per row, in one dimension. `wanted` 0 stands for the default block.
  static LaunchShape of_user_kernel(std::uint64_t wanted, const GridLimits& largest,
                                    bool uses_shared_memory) {
    if (wanted > largest.block) {
      fail("\"block\" is {}, but this kernel can have at most {} threads in a block on this device",
           wanted, largest.block);
    }
    LaunchShape shape(
        {wanted != 0 ? wanted : std::min(kDefaultBlock, largest.block), largest.most_x, 1}, 1);
    shape.block_rows_ = shape.limits_.block;
    shape.needs_whole_blocks_ = wanted != 0 || uses_shared_memory;
    return shape;
  }

  static LaunchShape of_built_in(Dtype dtype, const GridLimits& largest) {
    return {{std::min(kDefaultBlock, largest.block), largest.most_x, largest.most_y},
            kBuiltInBytesPerThread / size_of(dtype)};
  }

  // The threads of a block may work together, so a launch begins at a multiple of this.
  [[nodiscard]] std::uint64_t block_rows() const { return block_rows_; }
  // Whether anything shows that they do. If not, a block may be cut to save memory.
  [[nodiscard]] bool needs_whole_blocks() const { return needs_whole_blocks_; }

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
  std::uint64_t block_rows_ = 1;
  bool needs_whole_blocks_ = false;
};

}  // namespace gpuherd
