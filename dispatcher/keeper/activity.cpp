#include "gpuherd/dispatcher/keeper/activity.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd {
namespace {

std::uint64_t bytes_moved_by(pid_t pid) {
  std::ifstream counters(fmt::format("/proc/{}/io", pid));
  std::uint64_t sum = 0;
  std::string name;
  for (std::uint64_t count = 0; counters >> name >> count;) {
    if (name == "rchar:" || name == "wchar:") sum += count;
  }
  return sum;
}

}  // namespace

Activity Activity::below_this_process() {
  Activity activity;
  for (const pid_t pid : descendants_of(getpid())) {
    const std::optional<ProcessEntry> process = look_up_process(pid);
    if (!process || process->has_ended()) continue;
    activity.processes.push_back(pid);
    activity.cpu_time += process->cpu_time;
    activity.bytes_moved += bytes_moved_by(pid);
    activity.waits_for_disk = activity.waits_for_disk || process->waits_for_disk;
  }
  std::ranges::sort(activity.processes);
  return activity;
}

bool Activity::shows_work_since(const Activity& earlier) const {
  constexpr std::chrono::milliseconds kLeastCpuTime{100};
  constexpr std::uint64_t kLeastBytes = 64 * kKiB;
  return processes != earlier.processes || waits_for_disk ||
         cpu_time >= earlier.cpu_time + kLeastCpuTime ||
         bytes_moved >= earlier.bytes_moved + kLeastBytes;
}

}  // namespace gpuherd
