#include "gpuherd/worker/route_trial.hpp"

#include <algorithm>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {
namespace {

// A smaller tile would not keep the copy engines busy.
constexpr std::uint64_t kLargeTile = 256 * kMiB;
// Their median is not the one that paid for making the streams.
constexpr std::size_t kTries = 3;

}  // namespace

bool RouteTrial::should_copy(TileId tile, std::uint64_t bytes) {
  if (bytes < kLargeTile) return false;
  const std::scoped_lock lock(mutex_);
  const auto& [in_place, copied] = rates_;
  if (copied.size() >= kTries) return copied[copied.size() / 2] > in_place[in_place.size() / 2];
  const bool copies = in_place.size() >= kTries;
  under_way_[tile] = {copies, bytes};
  return copies;
}

void RouteTrial::on_ended(const TileEnded& report) {
  const std::scoped_lock lock(mutex_);
  const auto ended = under_way_.extract(report.tile);
  if (!ended || report.outcome != TileOutcome::done) return;
  std::vector<double>& rates = rates_.at(ended.mapped().copies ? 1 : 0);
  rates.push_back(static_cast<double>(ended.mapped().bytes) /
                  static_cast<double>(report.busy.count() + 1));
  std::ranges::sort(rates);
}

}  // namespace gpuherd
