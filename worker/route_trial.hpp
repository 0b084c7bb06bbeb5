// A GPU can read a registered buffer in place, or have its copy engines move it. Either is a tenth
// faster on some machines, so the first large tiles try both.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "gpuherd/model/protocols/worker_protocol.hpp"

namespace gpuherd {

// May be used from any thread.
class RouteTrial {
 public:
  // For a tile that could run in place.
  bool should_copy(TileId tile, std::uint64_t bytes);
  void on_ended(const TileEnded& report);

 private:
  struct Try {
    bool copies;
    std::uint64_t bytes;
  };

  std::mutex mutex_;
  std::map<TileId, Try> under_way_;
  std::array<std::vector<double>, 2> rates_;  // in place, and with copies; sorted
};

}  // namespace gpuherd
