#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "gpuherd/agent/kernel/tiles/kernel_task.hpp"
#include "gpuherd/common/devices/device.hpp"

namespace gpuherd {

// How many rows a second each device does of each sort of work.
class RateBook {
 public:
  struct Rate {
    double rows_per_second = 0;
    bool measured = false;  // or else guessed from the specification
  };

  RateBook() = default;
  explicit RateBook(const std::vector<Device>& devices);

  [[nodiscard]] Rate rate(std::uint64_t profile, DeviceIndex device) const;
  // Far below the best on paper, so that bad news of it is believed: there is little to lose.
  [[nodiscard]] bool is_lesser(DeviceIndex device) const {
    return peak_gflops_[device] < comparable_gflops_;
  }
  void record(std::uint64_t profile, DeviceIndex device, std::uint64_t rows, Seconds busy);

 private:
  struct History {
    double rows = 0;
    double seconds = 0;
    int samples = 0;
    std::uint64_t passed_over = 0;  // tiles that others have done since its last
    std::uint64_t patience = 16;    // that many per device, and it is measured again
  };

  struct Profile {
    std::vector<History> devices;
    double rows_per_gflop = 0;  // of the device that was measured last
  };

  void doubt_the_passed_over(Profile& profile, DeviceIndex chosen) const;

  std::vector<double> peak_gflops_;
  double comparable_gflops_ = 0;
  std::unordered_map<std::uint64_t, Profile> profiles_;
};

}  // namespace gpuherd
