// What jobs with "memory": "auto" claim, going by the peaks of the jobs of their names.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/placement/requests.hpp"

namespace gpuherd {

class LearnedClaims {
 public:
  explicit LearnedClaims(const std::vector<DeviceSpec>& devices) : devices_(devices) {}

  void learn(std::uint64_t name, std::uint64_t peak) {
    peaks_[name] = std::max(peaks_[name], peak);
  }

  // `asked` stands for the request's own `memory`. Nothing if the job is to run alone.
  [[nodiscard]] std::optional<std::uint64_t> claim_of(const CommandRequest& request,
                                                      std::uint64_t asked) const {
    if (request.learns_as == 0) return request.memory ? std::optional(asked) : std::nullopt;
    const auto peak = peaks_.find(request.learns_as);
    if (peak == peaks_.end()) return std::nullopt;
    const std::uint64_t claim = std::max(asked, peak->second + (peak->second / 5) + (256 * kMiB));
    const auto leaves_room = [&](DeviceIndex device) {
      return claim <= devices_[device].memory_bytes / 10 * 9;
    };
    if (std::cmp_less(std::ranges::count_if(request.devices, leaves_room), request.gpus))
      return std::nullopt;
    return claim;
  }

  [[nodiscard]] std::optional<std::uint64_t> claim_of(const CommandRequest& request) const {
    return claim_of(request, request.memory.value_or(0));
  }

 private:
  const std::vector<DeviceSpec>& devices_;
  std::unordered_map<std::uint64_t, std::uint64_t> peaks_;
};

}  // namespace gpuherd
