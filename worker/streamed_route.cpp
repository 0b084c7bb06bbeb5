#include "gpuherd/worker/streamed_route.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kStreams = 4;
// Of its input and output together.
constexpr std::uint64_t kStreamedChunk = 8 * kMiB;

}  // namespace

void StreamedRoute::run(const Tile& tile) {
  while (lines_.size() < kStreams) lines_.emplace_back(backend_);
  const Launch& launch = tile.order.launch;
  const std::uint64_t chunk = kStreamedChunk / launch.row_bytes();
  std::vector<KernelArgument> arguments = tile.arguments();
  try {
    // Only the last chunk is shorter, so no window is allocated anew while it is in use.
    for (Interval left = tile.rows(); !left.empty(); left.begin += chunk) {
      const Interval rows = left.within({left.begin, left.begin + chunk});
      auto& [mover, stage] = lines_[(left.begin - tile.order.first) / chunk % kStreams];
      stage.set_up(launch, rows, Stage::Guards::narrow, arguments);
      mover.load(stage[0].all(), tile.bindings[0].source);
      mover.stream().launch(*tile.kernel, arguments, launch.geometry, rows);
      mover.store(stage[1].all(), tile.bindings[1].destination);
    }
  } catch (const Error&) {
    for (Line& line : lines_) line.mover.abandon();
    throw;
  }
  for (Line& line : lines_) line.mover.finish();
}

}  // namespace gpuherd
