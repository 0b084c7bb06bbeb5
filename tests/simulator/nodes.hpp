// Invented machines for the real scheduler.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/scheduling/node_spec.hpp"

namespace gpuherd::simulation {

inline Device invent_device(std::size_t index, std::uint64_t bytes, double peak_gflops = 1,
                            std::uint64_t resident_threads = 1) {
  constexpr std::uint32_t kCoresOfAll = 50;
  return {.index = static_cast<std::uint32_t>(index),
          .id = "gpu" + std::to_string(index),
          .views = {{.memory_bytes = bytes,
                     .cores = kCoresOfAll,
                     .clock_khz = static_cast<std::uint32_t>(peak_gflops * 1e6 / 2 / kCoresOfAll),
                     .resident_threads = resident_threads}}};
}

// A larger card is a faster one.
inline std::vector<Device> cards_of(const std::vector<std::uint64_t>& gib) {
  std::vector<Device> cards;
  cards.reserve(gib.size());
  for (const std::uint64_t size : gib)
    cards.push_back(invent_device(cards.size(), size * kGiB, 10.0 * static_cast<double>(size)));
  return cards;
}

inline std::vector<Device> like_cards(std::size_t count, std::uint64_t gib) {
  return cards_of(std::vector(count, gib));
}

inline std::shared_ptr<const NodeSpec> node_with(std::vector<Device> devices) {
  return std::make_shared<NodeSpec>(NodeSpec{.devices = std::move(devices)});
}

}  // namespace gpuherd::simulation
