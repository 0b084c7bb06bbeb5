#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "gpuherd/worker/stage.hpp"

namespace gpuherd {

// Shows whether a kernel that uses the host's memory in place has written to an input.
class InputWatch {
 public:
  // Before the launch.
  void watch(std::size_t argument, std::span<const std::byte> memory) {
    pairs_.push_back({argument, memory, {memory.begin(), memory.end()}});
  }

  // Once the kernel has finished.
  void verify() const {
    for (const Pair& pair : pairs_) {
      if (!pair.copy.empty() &&
          std::memcmp(pair.memory.data(), pair.copy.data(), pair.copy.size()) != 0)
        fail_on_write_to_input(pair.argument, Role::in);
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
