#include "gpuherd/agent/kernel/tiles/tile_sizing.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

constexpr double kShortestTile = kShortJob.count();
constexpr double kLaunchSeconds = 10e-6;
// A tile is this part of its device's remaining share, so tiles shrink toward the end and a wrong
// estimate, or a costly stretch of rows, is made up for by the next ones.
constexpr double kPartOfShare = 1.0 / 8;
// Of the best device's. A slower one gains less than a single misjudged tile of it would cost.
constexpr double kLeastUsefulRate = 0.01;
constexpr std::uint64_t kRowMultiple = 1024;

double seconds_for(const TileCandidate& candidate, std::uint64_t rows) {
  return kLaunchSeconds + (static_cast<double>(rows) / candidate.rate);
}

const TileCandidate& soonest_alone(std::span<const TileCandidate> candidates, std::uint64_t rows) {
  return *std::ranges::min_element(candidates, {}, [&](const TileCandidate& candidate) {
    return candidate.backlog + seconds_for(candidate, rows);
  });
}

Cut cut_for(const TileCandidate& candidate, std::uint64_t rows) {
  return {candidate.device, rows, Seconds(seconds_for(candidate, rows))};
}

// When `rows` would be done if each device joined in once its backlog is. Sorted by backlog.
double common_finish(std::span<const TileCandidate> candidates, std::uint64_t rows) {
  auto work = static_cast<double>(rows);
  double rate = 0;
  for (const TileCandidate& candidate : candidates) {
    if (rate > 0 && candidate.backlog >= work / rate) break;
    work += candidate.rate * candidate.backlog;
    rate += candidate.rate;
  }
  return work / rate;
}

}  // namespace

std::optional<Cut> place_whole(std::span<const TileCandidate> candidates, std::uint64_t rows) {
  const TileCandidate& best = soonest_alone(candidates, rows);
  return best.takes_whole ? std::optional(cut_for(best, rows)) : std::nullopt;
}

std::uint64_t in_whole_blocks(std::uint64_t first, std::uint64_t wanted, std::uint64_t rows,
                              std::uint64_t block) {
  if (first + wanted == rows) return wanted;
  const std::uint64_t end = std::max((first + wanted) / block, (first / block) + 1) * block;
  return std::min(end, rows) - first;
}

std::optional<Cut> cut_tile(std::span<TileCandidate> candidates, std::uint64_t rows) {
  const TileCandidate best = soonest_alone(candidates, rows);
  if (rows <= best.least_rows || (best.measured && seconds_for(best, rows) <= kShortestTile)) {
    return place_whole(candidates, rows);
  }
  const auto negligible = std::ranges::partition(candidates, [&](const TileCandidate& candidate) {
    return !candidate.lesser || candidate.rate >= kLeastUsefulRate * best.rate;
  });
  candidates = candidates.first(candidates.size() - negligible.size());
  std::ranges::sort(candidates, {}, [](const TileCandidate& candidate) {
    return std::tuple(candidate.backlog, -candidate.rate, candidate.device);
  });
  const double finish = common_finish(candidates, rows);
  for (const TileCandidate& candidate : candidates) {
    const double share = candidate.rate * (finish - candidate.backlog);
    const auto least = static_cast<double>(candidate.least_rows);
    // A device stays out unless it could be twice as slow as thought and still not be the last.
    if (!candidate.takes_part || (candidate.device != best.device && least > share / 2)) continue;

    double wanted = candidate.rate * kTileTime.count();
    if (candidates.size() > 1) {
      wanted = std::min(
          {wanted, std::max(share * kPartOfShare, candidate.rate * kShortestTile), share / 2});
    }
    wanted = std::clamp(candidate.measured ? wanted : 0, least,
                        std::max(least, static_cast<double>(rows)));
    auto size = static_cast<std::uint64_t>(wanted);
    if (size > kRowMultiple && size < rows) size -= size % kRowMultiple;
    return cut_for(candidate, std::min(size, rows));
  }
  return std::nullopt;
}

}  // namespace gpuherd
