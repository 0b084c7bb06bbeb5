#include "gpuherd/common/devices/device_nodes.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "gpuherd/common/devices/pci_address.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {

std::size_t count_nvidia_cards() {
  return std::ranges::count_if(
      list_folder("/sys/bus/pci/drivers/nvidia"),
      [](const std::string& name) { return PciAddress::parse(name).has_value(); });
}

std::vector<std::string> denied_device_nodes() {
  constexpr int kMostCards = 32;
  constexpr int kFirstRenderNode = 128;
  std::vector<std::string> nodes;
  for (int card = 0; card < kMostCards; ++card) {
    nodes.push_back("/dev/nvidia" + std::to_string(card));
    nodes.push_back("/dev/dri/renderD" + std::to_string(kFirstRenderNode + card));
  }
  // MIG instances.
  for (const std::string& name : list_folder("/dev/nvidia-caps"))
    nodes.push_back("/dev/nvidia-caps/" + name);
  // Opening one would wake the card. A file's mode gives EACCES, and a cgroup EPERM.
  std::erase_if(nodes, [](const std::string& path) {
    return access(path.c_str(), R_OK) == 0 || errno != EPERM;
  });
  return nodes;
}

}  // namespace gpuherd
