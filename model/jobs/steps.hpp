// Kernels that run one after another, on arrays that stay on the devices.
#pragma once

#include <bit>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/jobs/kernel_call.hpp"

namespace gpuherd {

// Arrays go by their positions among the job's.
struct Swap {
  std::uint32_t one = 0;
  std::uint32_t other = 0;

  static auto fields(auto& self) { return std::tie(self.one, self.other); }
};

using Step = std::variant<KernelCall, Swap>;

struct Until {
  std::uint32_t array = 0;
  std::uint64_t below_bits = 0;

  static Until of(std::uint32_t array, double below) {
    return {array, std::bit_cast<std::uint64_t>(below)};
  }
  [[nodiscard]] double below() const { return std::bit_cast<double>(below_bits); }
  static auto fields(auto& self) { return std::tie(self.array, self.below_bits); }
};

struct StepList {
  std::vector<std::string> names;  // of the job's arrays
  std::vector<Step> steps;
  std::uint64_t repeat = 1;
  std::optional<Until> until;

  template <class Visit>
  void for_each_call(Visit visit) const {
    for (const Step& step : steps) {
      if (const auto* call = std::get_if<KernelCall>(&step)) visit(*call);
    }
  }
  // The one with the most threads among those that are cut, or else the first.
  [[nodiscard]] const KernelCall& widest_call() const;
  // For each array, the lowest position among those that it is ever swapped with, or its own.
  [[nodiscard]] std::vector<std::size_t> swap_groups() const;

  static auto fields(auto& self) {
    return std::tie(self.names, self.steps, self.repeat, self.until);
  }
};

// Has a step take a named array in that shape.
void view_as(BoundArray& named, const Shape& shape);

// The ids of a job's own kernels, each once.
std::vector<std::string> users_kernels(const std::string& kernel,
                                       const std::optional<StepList>& steps);

// Gives the steps' arrays their rows and types, and throws unless all of it can run.
void complete_steps(StepList& list, const std::vector<BoundArgument>& arrays);

// Devices map memory in pages of up to this size.
inline constexpr std::uint64_t kLargestPage = 2 * kMiB;

// Device memory for one of a team, in bytes.
struct TeamMemory {
  std::uint64_t everything = 0;
  std::uint64_t fixed = 0;    // whatever its share of the rows
  std::uint64_t divided = 0;  // of which it holds that share
  std::uint64_t largest = 0;  // of those arrays, which is there twice while rows are divided again

  static TeamMemory of(const StepList& list, const std::vector<BoundArgument>& arrays);
  // The part of the rows, from 0 to 1, that fits into `room`.
  [[nodiscard]] double share_within(std::uint64_t room) const;
};

// What became of a job of steps.
struct StepsSummary {
  std::uint64_t repeats = 0;
  bool reached_until = false;
  std::uint64_t exchanged_bytes = 0;  // between devices, for the steps
  std::uint32_t divisions = 1;
  bool direct = false;  // they did not pass through the host

  static auto fields(auto& self) {
    return std::tie(self.repeats, self.reached_until, self.exchanged_bytes, self.divisions,
                    self.direct);
  }
};

}  // namespace gpuherd
