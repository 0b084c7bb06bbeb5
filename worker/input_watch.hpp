#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {

// Shows whether a kernel has written to an array that it may only read, by two copies of some of
// it.
class InputWatch {
 public:
  // For memory that the kernel uses in place; before the launch.
  void watch_in_place(std::size_t argument, std::span<const std::byte> memory) {
    pairs_.push_back({argument, memory, {memory.begin(), memory.end()}});
  }

  // For memory that was copied to the device. Returns where to copy it back to.
  std::span<std::byte> watch_copy(std::size_t argument, std::span<const std::byte> original) {
    pairs_.push_back({argument, original, std::vector<std::byte>(original.size())});
    return pairs_.back().copy;
  }

  // Once the kernel has finished.
  void verify() const {
    for (const Pair& pair : pairs_) {
      if (pair.copy.empty() ||
          std::memcmp(pair.memory.data(), pair.copy.data(), pair.copy.size()) == 0)
        continue;
      fail(
          "the kernel wrote to argument {}, which it may only read: writes to an \"in\" or "
          "\"whole\" array are lost. Write to an \"out\" array instead",
          pair.argument + 1);
    }
  }

 private:
  struct Pair {
    std::size_t argument;
    std::span<const std::byte> memory;
    std::vector<std::byte> copy;
  };

  std::vector<Pair> pairs_;
};

}  // namespace gpuherd
