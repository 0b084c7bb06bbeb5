#pragma once

#include <unordered_map>
#include <utility>

#include "gpuherd/model/scheduling/matching.hpp"
#include "gpuherd/scheduler/device_booking.hpp"

namespace gpuherd {

// What jobs with "memory": "auto" claim, going by the peaks of their family.
class LearnedClaims {
 public:
  void learn(std::uint64_t family, std::uint64_t peak) {
    peaks_[family] = std::max(peaks_[family], peak);
  }

  void learn(std::uint64_t family, Footprint footprint) { footprints_[family] = footprint; }

  [[nodiscard]] std::optional<Footprint> footprint_of(std::uint64_t family) const {
    const auto found = footprints_.find(family);
    return found != footprints_.end() ? std::optional(found->second) : std::nullopt;
  }

  // `asked` stands for the request's own `memory`.
  [[nodiscard]] Claim claim_of(const ResourceRequest& request, std::uint64_t asked,
                               const NodeSpec& node, const Match& match) const {
    if (!request.learns_memory) return request.memory ? Claim(asked) : std::nullopt;
    const auto peak = peaks_.find(request.family);
    const std::uint64_t claim = std::max(
        asked, peak != peaks_.end() ? peak->second + (peak->second / 5) + (256 * kMiB) : 0);
    if (claim == 0) return std::nullopt;
    const auto leaves_room = [&](DeviceIndex device) {
      return claim <= node.devices[device].view().memory_bytes / 10 * 9;
    };
    if (std::cmp_less(std::ranges::count_if(match.devices, leaves_room), request.devices))
      return std::nullopt;
    return claim;
  }

  [[nodiscard]] Claim claim_of(const ResourceRequest& request, const NodeSpec& node,
                               const Match& match) const {
    return claim_of(request, request.memory.value_or(0), node, match);
  }

 private:
  std::unordered_map<std::uint64_t, std::uint64_t> peaks_;
  std::unordered_map<std::uint64_t, Footprint> footprints_;
};

}  // namespace gpuherd
