#include "gpuherd/agent/kernel/tiles/rate_book.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

constexpr double kUnknownRowsPerGflop = 1e5;
constexpr std::size_t kMostProfiles = 4096;
// A device's first tile also pays for whatever its driver does lazily.
constexpr int kSamplesToTrust = 2;
// Below this, a tile's time says more about its launch than about its rows.
constexpr double kTellingSeconds = 0.001;
constexpr double kWeightOfThePast = 0.5;
// One stall must not make a device look so slow that it is never tried again.
constexpr double kSteepestDrop = 4;
// Of the best peak rate.
constexpr double kComparable = 0.1;

}  // namespace

RateBook::RateBook(const std::vector<Device>& devices) {
  // Some drivers report no clock.
  for (const Device& device : devices) {
    const double peak = device.view().peak_gflops();
    peak_gflops_.push_back(peak > 0 ? peak : 1);
    comparable_gflops_ = std::max(comparable_gflops_, kComparable * peak_gflops_.back());
  }
}

RateBook::Rate RateBook::rate(std::uint64_t profile, DeviceIndex device) const {
  const auto known = profiles_.find(profile);
  if (known == profiles_.end()) return {kUnknownRowsPerGflop * peak_gflops_[device], false};
  const History& history = known->second.devices[device];
  if (history.samples >= kSamplesToTrust) return {history.rows / history.seconds, true};
  return {known->second.rows_per_gflop * peak_gflops_[device], false};
}

// A device that looks too slow gets no tile that could show otherwise. So it gets another first
// tile after a while, and ever more rarely, in case it really is that slow.
void RateBook::doubt_the_passed_over(Profile& profile, DeviceIndex chosen) const {
  profile.devices[chosen].passed_over = 0;
  for (DeviceIndex device = 0; device < profile.devices.size(); ++device) {
    History& history = profile.devices[device];
    if (history.samples < kSamplesToTrust || is_lesser(device)) continue;
    if (++history.passed_over < history.patience * profile.devices.size()) continue;
    history.samples = kSamplesToTrust - 1;
    history.patience *= 2;
  }
}

void RateBook::record(std::uint64_t profile, DeviceIndex device, std::uint64_t rows, Seconds busy) {
  if (profiles_.size() == kMostProfiles && !profiles_.contains(profile)) profiles_.clear();
  Profile& known = profiles_[profile];
  known.devices.resize(peak_gflops_.size());
  doubt_the_passed_over(known, device);
  History& history = known.devices[device];

  const auto amount = static_cast<double>(rows);
  double seconds = std::max(busy.count(), 1e-7);
  const double expected = history.samples > 0 ? amount * history.seconds / history.rows : 0;
  if (history.samples == 0 || seconds < expected / 2) {
    history.rows = amount;
    history.seconds = seconds;
  } else if (seconds >= kTellingSeconds || seconds < expected) {
    if (history.samples >= kSamplesToTrust && !is_lesser(device)) {
      const double rate_floor = history.rows / history.seconds / kSteepestDrop;
      seconds = std::min(seconds, (((kWeightOfThePast * history.rows) + amount) / rate_floor) -
                                      (kWeightOfThePast * history.seconds));
    }
    history.rows = (kWeightOfThePast * history.rows) + amount;
    history.seconds = (kWeightOfThePast * history.seconds) + seconds;
  }
  history.samples = std::min(history.samples + 1, kSamplesToTrust);
  if (known.rows_per_gflop == 0 || history.samples >= kSamplesToTrust) {
    known.rows_per_gflop = history.rows / history.seconds / peak_gflops_[device];
  }
}

}  // namespace gpuherd
