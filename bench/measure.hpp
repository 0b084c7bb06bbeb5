// Shared by the benchmark programs, which print one "name<TAB>value" line per figure.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace bench {

inline constexpr std::size_t kGibibyteOfFloats = std::size_t{1} << 28U;
inline constexpr std::size_t kSmallJob = 1024;
// Pipelined jobs take turns on this many different pieces of memory.
inline constexpr std::size_t kSlices = 4096;

struct Picture {
  unsigned width;
  unsigned height;
  unsigned most_steps;

  [[nodiscard]] std::size_t pixels() const { return std::size_t{width} * height; }
};
inline constexpr Picture kGpuPicture{8192, 6144, 16'384};

inline constexpr int kLargeSide = 8192;

// Steps on an array of floats, and how many the shorter of two runs has. The longer has eleven
// times as many.
struct Field {
  std::string name;
  int side;
  std::size_t count;
  int steps;
  float level = 1;  // about which its values start
};
inline Field plate_of(int side, int steps) {
  return {std::to_string(side), side, std::size_t{1} * side * side, steps};
}
inline Field cube_of(int side, int steps) {
  return {"cube", side, std::size_t{1} * side * side * side, steps};
}
inline Field channel_of(int side, int steps) {
  return {"flow", side, std::size_t{9} * side * side, steps, 1.0F / 9};
}
inline std::array<Field, 2> plates() {
  return {plate_of(kLargeSide, 100), plate_of(512, 10'000)};
}
inline Field gpu_cube() {
  return cube_of(512, 50);
}
inline Field gpu_channel() {
  return channel_of(4096, 50);
}
inline constexpr float kOmega = 1.5F;

inline void fill_with_pattern(float* values, std::size_t count, float level = 1) {
  for (std::size_t i = 0; i < count; ++i)
    values[i] = level * (1 + (static_cast<float>(i % 251) / 2510));
}

inline void report(const std::string& name, double value) {
  std::printf("%s\t%.17g\n", name.c_str(), value);
  std::fflush(stdout);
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

inline void report_trips(const std::string& name, const std::vector<double>& sorted) {
  report(name + ", median, us", 1e6 * sorted[sorted.size() / 2]);
  report(name + ", p99, us", 1e6 * sorted[sorted.size() * 99 / 100]);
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

inline void check_doubles(const float* input, float* output, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    if (std::exchange(output[i], -1) != 2 * input[i])
      throw std::runtime_error("wrong axpy at " + std::to_string(i));
  }
}

// Lets the results of different programs be compared.
template <class Value>
double checksum(const Value* values, std::size_t count) {
  double sum = 0;
  for (std::size_t i = 0; i < count; ++i)
    sum += static_cast<double>(values[i]) * static_cast<double>(1 + (i % 7));
  return sum;
}

// `run` takes that many steps, and leaves the field in `result`.
template <class Run>
void report_further_steps(const Field& field, const float* result, Run run) {
  const double few = median_of(5, [&] { run(field.steps); });
  const double many = median_of(5, [&] { run(11 * field.steps); });
  report(field.name + " us", 1e6 * (many - few) / (10 * field.steps));
  report(field.name + " checksum", checksum(result, field.count));
}

}  // namespace bench
