#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "gpuherd/common/arrays/dtype.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/kernels/built_in.hpp"
#include "gpuherd/kernels/grid.hpp"
#include "gpuherd/model/jobs/kernel_call.hpp"

namespace gpuherd {

// What one launch runs.
struct Blocks {
  std::array<std::uint64_t, 3> counts{1, 1, 1};
  std::array<std::uint64_t, 3> threads{1, 1, 1};
  std::size_t axes = 2;
  // On the last axis: the first of these blocks, and how many the whole grid has.
  std::uint64_t first = 0;
  std::uint64_t total = 1;
  // There too: the threads of a whole block, and how many the grid's last one lacks.
  std::uint64_t whole_block = 1;
  std::uint64_t lacking = 0;
};

// How a loaded kernel's rows become a grid, on any back end.
class LaunchShape {
 public:
  // One thread per row, in one dimension. `wanted` 0 stands for the default block.
  static LaunchShape of_user_kernel(std::uint64_t wanted, const GridLimits& largest,
                                    bool uses_shared_memory) {
    check_block(wanted, largest.block);
    LaunchShape shape(
        {wanted != 0 ? wanted : std::min(kDefaultBlock, largest.block), largest.most_x, 1}, 1);
    shape.block_rows_ = shape.limits_.block;
    shape.largest_block_ = largest.block;
    shape.needs_whole_blocks_ = wanted != 0 || uses_shared_memory;
    return shape;
  }

  static LaunchShape of_built_in(Dtype dtype, const GridLimits& largest) {
    return {{std::min(kDefaultBlock, largest.block), largest.most_x, largest.most_y},
            kBuiltInBytesPerThread / size_of(dtype)};
  }

  // The threads of a block may work together, so a launch begins at a multiple of this.
  [[nodiscard]] std::uint64_t block_rows() const { return block_rows_; }
  [[nodiscard]] std::uint64_t largest_block() const { return largest_block_; }
  // Whether anything shows that they do. If not, a block may be cut to save memory.
  [[nodiscard]] bool needs_whole_blocks() const { return needs_whole_blocks_; }

  [[nodiscard]] Blocks blocks_for(const Geometry& geometry, Interval rows) const {
    if (!geometry.has_grid()) {
      const auto grid = tile_grid(divide_rounding_up(rows.size(), rows_per_thread_), limits_);
      if (!grid) fail("{} rows do not fit into one launch on this device", rows.size());
      return {{grid->x, grid->y, 1}, {grid->block, 1, 1}};
    }
    Blocks blocks{.axes = geometry.grid.size()};
    for (std::size_t axis = 0; axis < blocks.axes; ++axis) {
      blocks.counts.at(axis) = geometry.blocks(axis);
      blocks.threads.at(axis) = geometry.block[axis];
    }
    check_block(blocks.threads[0] * blocks.threads[1] * blocks.threads[2], largest_block_);
    blocks.whole_block = geometry.block.back();
    blocks.first = rows.begin / geometry.block.back();
    blocks.total = std::exchange(blocks.counts.at(blocks.axes - 1),
                                 divide_rounding_up(rows.size(), geometry.block.back()));
    return blocks;
  }

  // Without a thread beyond the grid: a short block may follow the others on the last axis.
  [[nodiscard]] std::vector<Blocks> exact_blocks_for(const Geometry& geometry,
                                                     Interval rows) const {
    const std::size_t last = geometry.grid.size() - 1;
    Blocks whole = blocks_for(geometry, rows);
    whole.lacking = round_up(geometry.grid[last], whole.whole_block) - geometry.grid[last];
    if (rows.size() % whole.whole_block == 0) return {whole};
    Blocks rest = whole;
    --whole.counts.at(last);
    rest.first += whole.counts.at(last);
    rest.counts.at(last) = 1;
    rest.threads.at(last) = rows.size() % whole.whole_block;
    if (whole.counts.at(last) == 0) return {rest};
    return {whole, rest};
  }

 private:
  static constexpr std::uint64_t kDefaultBlock = 256;

  static void check_block(std::uint64_t wanted, std::uint64_t largest) {
    if (wanted <= largest) return;
    fail("\"block\" is {}, but this kernel can have at most {} threads in a block on this device",
         wanted, largest);
  }

  LaunchShape(const GridLimits& limits, std::uint64_t rows_per_thread)
      : limits_(limits), rows_per_thread_(rows_per_thread) {}

  GridLimits limits_;
  std::uint64_t rows_per_thread_;
  std::uint64_t block_rows_ = 1;
  std::uint64_t largest_block_ = 1;
  bool needs_whole_blocks_ = false;
};

}  // namespace gpuherd
