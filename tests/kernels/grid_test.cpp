#include "gpuherd/kernels/grid.hpp"

#include <algorithm>
#include <vector>

#include "support/property.hpp"

namespace gpuherd {
namespace {

// Runs the grid as a device would.
bool covers_each_exactly_once(const Grid& grid, std::uint64_t threads) {
  std::vector<std::uint8_t> visits(threads);
  for (std::uint64_t y = 0; y < grid.y; ++y) {
    for (std::uint64_t x = 0; x < grid.x; ++x) {
      for (std::uint64_t thread = 0; thread < grid.block; ++thread) {
        if (const std::uint64_t number = thread_number(grid, x, y, thread); number < threads)
          ++visits[number];
      }
    }
  }
  return std::ranges::all_of(visits, [](std::uint8_t count) { return count == 1; });
}

TEST(Grid, CoversEveryElementExactlyOnce) {
  expect_property([] {
    const GridLimits limits{any_between<std::uint64_t>(1, 4),
                            *rc::gen::element<std::uint64_t>(7, 1000, 65'535, 65'535, INT32_MAX),
                            65'535};
    const auto threads = any_between<std::uint64_t>(0, 400'000);
    const Grid grid = tile_grid(threads, limits).value_or(Grid{});
    RC_ASSERT(grid.x >= 1U && grid.x <= limits.most_x && grid.y <= limits.most_y);
    RC_ASSERT(covers_each_exactly_once(grid, threads));
  });
}

TEST(Grid, ReachesTheLastOfHugeCountsWithFewSpareBlocks) {
  expect_property([] {
    const GridLimits limits{256, *rc::gen::element<std::uint64_t>(65'535, INT32_MAX), 65'535};
    const auto threads = any_between<std::uint64_t>(1, std::uint64_t{1} << 39U);
    const Grid grid = tile_grid(threads, limits).value_or(Grid{});
    RC_ASSERT(grid.x <= limits.most_x && grid.y <= limits.most_y);
    RC_ASSERT(thread_number(grid, grid.x - 1, grid.y - 1, grid.block - 1) >= threads - 1);
    RC_ASSERT((grid.x * grid.y) - divide_rounding_up(threads, grid.block) < grid.y);
  });
}

TEST(Grid, KeepsTheTailThatTheTextbookFoldDrops) {
  constexpr std::uint64_t kBlocks = 65'537;
  EXPECT_FALSE(covers_each_exactly_once({1, 32'768, kBlocks / 32'768}, kBlocks));
  EXPECT_TRUE(
      covers_each_exactly_once(tile_grid(kBlocks, {1, 65'535, 65'535}).value_or(Grid{}), kBlocks));
}

TEST(Grid, IsNothingPastBothLimits) {
  EXPECT_TRUE(tile_grid(12, {2, 3, 2}));
  EXPECT_FALSE(tile_grid(13, {2, 3, 2}));
}

}  // namespace
}  // namespace gpuherd
