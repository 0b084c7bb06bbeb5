// Who gets the next tile of a job, and how large it is.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "gpuherd/agent/kernel/tiles/kernel_task.hpp"

namespace gpuherd {

// Long enough to hide a round trip, short enough for other jobs to get their turn.
inline constexpr Seconds kTileTime{0.025};
// A job that takes no longer is not worth splitting.
inline constexpr Seconds kShortJob{0.001};

struct TileCandidate {
  DeviceIndex device = 0;
  double rate = 1;  // rows per second
  bool measured = false;
  double backlog = 0;            // seconds of work that it holds
  std::uint64_t least_rows = 1;  // fewer would take no less time
  bool takes_part = false;       // has room for a part of a job,
  bool takes_whole = false;      // or for a small job
  bool lesser = false;           // on paper
};

struct Cut {
  DeviceIndex device = 0;
  std::uint64_t rows = 0;
  Seconds estimate{};
};

// All `rows` for the device that would finish them first. Nothing if it has no room: waiting for it
// beats a slower device. Both need at least one candidate.
std::optional<Cut> place_whole(std::span<const TileCandidate> candidates, std::uint64_t rows);

// The next of `rows`, sized so that all devices finish together. Reorders `candidates`.
std::optional<Cut> cut_tile(std::span<TileCandidate> candidates, std::uint64_t rows);

// The size nearest to `wanted` for a tile from row `first` on that ends with a block, or with the
// job's `rows`.
std::uint64_t in_whole_blocks(std::uint64_t first, std::uint64_t wanted, std::uint64_t rows,
                              std::uint64_t block);

}  // namespace gpuherd
