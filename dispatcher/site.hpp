#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/places.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/settings.hpp"

namespace gpuherd {

// What stays the same for a dispatcher's whole life.
struct Site {
  StateFolder folder;
  Settings settings;
  Environment environment;
  std::vector<Device> devices;
  std::vector<std::string> notices;
  std::uint64_t boot = 0;  // differs after every reboot
  bool started_on_demand = false;
  std::uint64_t inherited_file_limit = 0;  // the dispatcher raises its own; commands keep this
};

}  // namespace gpuherd
