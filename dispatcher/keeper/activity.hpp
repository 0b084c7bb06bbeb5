#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <vector>

namespace gpuherd {

// What the processes below a keeper have done so far, as the kernel counts it.
struct Activity {
  std::vector<pid_t> processes;  // sorted
  std::chrono::milliseconds cpu_time{};
  std::uint64_t bytes_moved = 0;
  bool waits_for_disk = false;

  static Activity below_this_process();
  // Whether that is more than a program does which only waits, as a viewer or a server may.
  [[nodiscard]] bool shows_work_since(const Activity& earlier) const;
};

}  // namespace gpuherd
