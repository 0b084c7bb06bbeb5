// The route of a large built-in tile whose buffers the copy engines can reach.
#pragma once

#include <deque>

#include "gpuherd/worker/mover.hpp"
#include "gpuherd/worker/stage.hpp"
#include "gpuherd/worker/tile.hpp"

namespace gpuherd {

// Queues all chunks on a few streams in turn, and waits only at the end. The host has no part in
// such a chunk, so each of the pipeline's waits would leave the bus idle.
class StreamedRoute {
 public:
  explicit StreamedRoute(Backend& backend) : backend_(backend) {}

  void run(const Tile& tile);

 private:
  struct Line {
    explicit Line(Backend& backend) : mover(backend), stage(backend) {}
    Mover mover;
    Stage stage;
  };

  Backend& backend_;
  std::deque<Line> lines_;
};

}  // namespace gpuherd
