#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/error.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/process_limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {

// What a dispatcher has found when it started. Only its devices may grow later.
struct Setup {
  StateFolder folder;
  Settings settings;
  Environment environment;  // without a visibility mask
  std::vector<Device> devices;
  std::vector<std::string> notices;
  std::string boot;  // differs after every reboot
  bool started_on_demand = false;
  bool started_to_stop = false;    // only to see to the commands that are running
  ProcessLimits inherited_limits;  // for commands whose submitter told none
  std::vector<std::string> denied_nodes;
  // The mask of whoever started the dispatcher, and the devices that it leaves, by identity.
  Environment first_mask;
  std::vector<std::string> under_first_mask;
  std::string arbiter_socket;
  std::vector<std::string> device_names;  // from the command line
  bool has_broken_driver = false;         // of a GPU
  bool is_temporary = false;  // its queue goes with a batch, and need not outlast a power cut
  bool is_head = false;       // it runs no job itself, since all its nodes have agents of their own

  std::string lasting_folder;  // a batch's record, which outlasts its queue and is on all nodes

  [[nodiscard]] std::string code_store() const { return code_store_in(lasting()); }
  [[nodiscard]] std::string image_folder() const { return lasting() + "/images"; }
  [[nodiscard]] const std::string& lasting() const {
    return lasting_folder.empty() ? folder.path() : lasting_folder;
  }
  // Without any device, a job's refusal needs the notices to make sense.
  [[nodiscard]] std::string explain(const Error& refusal) const {
    return refusal.what() + (devices.empty() && !is_head ? "; " + join(notices, "; ") : "");
  }
};

// Looks at the machine, and lifts the limits that this process has inherited. Only a dispatcher
// that was started by hand keeps to its visibility mask.
Setup survey(const StateFolder& folder, bool on_demand,
             const std::vector<std::string>& device_names);
// The devices that a dispatcher would have that was started now, in the same way. It may block.
DeviceChoice choose_devices_now(const Setup& setup);

}  // namespace gpuherd
