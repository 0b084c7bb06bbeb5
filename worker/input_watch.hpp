#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "gpuherd/worker/stage.hpp"

namespace gpuherd {

// Shows whether a kernel that uses the host's memory in place has written to an input.
class InputWatch {
 public:
  // Before the launch.
  void watch(std::size_t argument, std::span<std::byte> memory) {
    pairs_.push_back({argument, memory, {memory.begin(), memory.end()}});
  }

  // Once the kernel has finished. Before it fails, it gives the user's inputs their values back.
  void verify() const {
    const auto is_damaged = [](const Pair& pair) {
      return !pair.copy.empty() &&
             std::memcmp(pair.memory.data(), pair.copy.data(), pair.copy.size()) != 0;
    };
    const auto first = std::ranges::find_if(pairs_, is_damaged);
    if (first == pairs_.end()) return;
    for (const Pair& pair : pairs_) {
      if (is_damaged(pair)) copy_bytes(pair.copy, pair.memory);
    }
    fail_on_write_to_input(first->argument, Role::in);
  }

 private:
  struct Pair {
    std::size_t argument;
    std::span<std::byte> memory;
    std::vector<std::byte> copy;
  };

  std::vector<Pair> pairs_;
};

}  // namespace gpuherd
