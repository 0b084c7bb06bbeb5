#include "gpuherd/common/devices/device_nodes.hpp"

#include <unistd.h>

#include <cerrno>

namespace gpuherd {

std::vector<std::string> denied_device_nodes() {
  constexpr int kMostCards = 32;
  constexpr int kFirstRenderNode = 128;
  std::vector<std::string> denied;
  for (int card = 0; card < kMostCards; ++card) {
    for (const std::string& path : {"/dev/nvidia" + std::to_string(card),
                                    "/dev/dri/renderD" + std::to_string(kFirstRenderNode + card)}) {
      // Opening one would wake the card. A file's mode gives EACCES, and a cgroup EPERM.
      if (access(path.c_str(), R_OK | W_OK) != 0 && errno == EPERM) denied.push_back(path);
    }
  }
  return denied;
}

}  // namespace gpuherd
