// Grid tiling: which launch covers a number of threads. nvcc compiles this file too.
#pragma once

#include <cstdint>
#include <optional>

namespace gpuherd {

struct GridLimits {
  std::uint64_t block = 256;  // threads per block
  std::uint64_t most_x = 0;   // blocks per dimension
  std::uint64_t most_y = 0;
};

struct Grid {
  std::uint64_t block = 0;
  std::uint64_t x = 0;
  std::uint64_t y = 0;
};

constexpr std::uint64_t divide_rounding_up(std::uint64_t dividend, std::uint64_t divisor) {
  return (dividend / divisor) + (dividend % divisor != 0 ? 1 : 0);
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t step) {
  return divide_rounding_up(value, step) * step;
}

// A grid of at least `threads` threads and one block, folded into as few rows as it takes. Rounding
// up twice is what keeps the tail; fewer than `y` blocks are spare. Nothing if the limits are too
// low.
constexpr std::optional<Grid> tile_grid(std::uint64_t threads, const GridLimits& limits) {
  const std::uint64_t blocks = threads == 0 ? 1 : divide_rounding_up(threads, limits.block);
  const std::uint64_t y = divide_rounding_up(blocks, limits.most_x);
  if (y > limits.most_y) return std::nullopt;
  return Grid{limits.block, divide_rounding_up(blocks, y), y};
}

// The number of a thread in such a grid.
constexpr std::uint64_t thread_number(const Grid& grid, std::uint64_t block_x,
                                      std::uint64_t block_y, std::uint64_t thread_in_block) {
  return (((block_y * grid.x) + block_x) * grid.block) + thread_in_block;
}

}  // namespace gpuherd
