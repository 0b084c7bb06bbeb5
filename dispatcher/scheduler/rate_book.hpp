#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/scheduler/vocabulary.hpp"

namespace gpuherd {

// How many rows a second each device does of each sort of work.
class RateBook {
 public:
  struct Rate {
    double rows_per_second = 0;
    bool measured = false;  // or else guessed from the specification
  };

  explicit RateBook(const std::vector<DeviceSpec>& devices);

  [[nodiscard]] Rate rate(std::uint64_t profile, DeviceIndex device) const;
  void record(std::uint64_t profile, DeviceIndex device, std::uint64_t rows, Seconds busy);

 private:
  struct History {
    double rows = 0;
    double seconds = 0;
    int samples = 0;
  };

  struct Profile {
    std::vector<History> devices;
    double rows_per_gflop = 0;  // of the device that was measured last
  };

  std::vector<double> peak_gflops_;
  std::unordered_map<std::uint64_t, Profile> profiles_;
};

}  // namespace gpuherd
