#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/error.hpp"
#include "gpuherd/common/places.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/settings.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

// What stays the same for a dispatcher's whole life.
struct Site {
  StateFolder folder;
  Settings settings;
  Environment environment;
  std::vector<Device> devices;
  std::vector<std::string> notices;
  std::string boot;  // differs after every reboot
  bool started_on_demand = false;
  std::uint64_t inherited_file_limit = 0;  // the dispatcher raises its own; commands keep this

  // Without any device, a job's refusal needs the notices to make sense.
  [[nodiscard]] std::string explain(const Error& refusal) const {
    return refusal.what() + (devices.empty() ? "; " + join(notices, "; ") : "");
  }
};

}  // namespace gpuherd
