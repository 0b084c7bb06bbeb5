// Shared by the benchmark programs, which print one "name<TAB>value" line per figure.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

inline constexpr std::size_t kGibibyteOfFloats = std::size_t{1} << 28U;
inline constexpr std::size_t kSmallJob = 1024;

struct Picture {
  unsigned width;
  unsigned height;
  unsigned most_steps;

  [[nodiscard]] std::size_t pixels() const { return std::size_t{width} * height; }
};
inline constexpr Picture kGpuPicture{8192, 6144, 16'384};

inline void report(const std::string& name, double value) {
  std::printf("%s\t%.17g\n", name.c_str(), value);
}

template <class Work>
double time_of(Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Sorted, in seconds, after one run to warm up.
template <class Work>
std::vector<double> times_of(int repeats, Work work) {
  work();
  std::vector<double> times(repeats);
  for (double& time : times) time = time_of(work);
  std::ranges::sort(times);
  return times;
}

template <class Work>
double median_of(int repeats, Work work) {
  return times_of(repeats, work)[repeats / 2];
}

inline void fill_randomly(float* values, std::size_t count) {
  std::minstd_rand random(std::random_device{}());
  std::generate_n(values, count, [&] { return static_cast<float>(random()) / 1024; });
}

// Also spoils the output, so that the next check shows the next run's work.
inline void check_roots(const float* input, float* output, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    if (output[i] != std::sqrt(input[i]))
      throw std::runtime_error("wrong root at " + std::to_string(i));
    output[i] = -1;
  }
}

// Lets the results of different programs be compared.
inline double checksum(const unsigned* steps, std::size_t count) {
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += static_cast<double>(steps[i] * (1 + (i % 7)));
  return sum;
}

}  // namespace bench
