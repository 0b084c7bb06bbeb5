#include "gpuherd/scheduler/closest_devices.hpp"

#include <algorithm>

namespace gpuherd {

std::vector<DeviceIndex> closest_devices(const std::vector<DeviceIndex>& candidates,
                                         std::size_t count, const Distances& distances) {
  std::vector<DeviceIndex> best(candidates.begin(),
                                candidates.begin() + static_cast<std::ptrdiff_t>(count));
  if (count < 2 || distances.empty()) return best;

  // Grows a group from each candidate by its nearest neighbours. Machines are trees of switches and
  // nodes, where that finds the best group.
  constexpr std::uint64_t kTaken = UINT64_MAX;
  std::uint64_t least_spread = UINT64_MAX;
  for (std::size_t seed = 0; seed < candidates.size(); ++seed) {
    std::vector<std::uint64_t> distance_to_group(candidates.size());
    std::uint64_t spread = 0;
    for (std::size_t taken = 0, next = seed; taken < count; ++taken) {
      spread += distance_to_group[next];
      distance_to_group[next] = kTaken;
      for (std::size_t i = 0; i < candidates.size(); ++i) {
        if (distance_to_group[i] != kTaken)
          distance_to_group[i] += distances[candidates[next]][candidates[i]];
      }
      next = std::ranges::min_element(distance_to_group) - distance_to_group.begin();
    }
    if (spread >= least_spread) continue;
    least_spread = spread;
    best.clear();
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      if (distance_to_group[i] == kTaken) best.push_back(candidates[i]);
    }
  }
  return best;
}

std::vector<DeviceIndex> in_a_chain(std::vector<DeviceIndex> devices, const Distances& distances) {
  for (auto last = devices.begin(); !distances.empty() && devices.end() - last > 2; ++last) {
    const auto nearest = std::ranges::min_element(
        last + 1, devices.end(), {}, [&](DeviceIndex device) { return distances[*last][device]; });
    std::rotate(last + 1, nearest, nearest + 1);
  }
  return devices;
}

}  // namespace gpuherd
