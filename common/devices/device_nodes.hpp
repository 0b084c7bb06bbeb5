#pragma once

#include <string>
#include <vector>

namespace gpuherd {

// The GPUs' files in /dev that this process's device cgroup keeps from it. Where two processes
// differ in these, the same mask means different cards to them.
std::vector<std::string> denied_device_nodes();

// The cards that NVIDIA's kernel driver has, also those that a container hides. It wakes none.
std::size_t count_nvidia_cards();

}  // namespace gpuherd
