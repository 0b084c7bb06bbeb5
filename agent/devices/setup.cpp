#include "gpuherd/agent/devices/setup.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <numeric>

#include "gpuherd/common/devices/device_nodes.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

// A dispatcher that somebody's command happened to start serves later callers too.
void shed_inherited_limits(ProcessLimits limits, bool on_all_cpus) {
  for (const int resource :
       {RLIMIT_NOFILE, RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_AS, RLIMIT_NPROC})
    limits.resources[resource].soft = limits.resources[resource].hard;
  if (on_all_cpus) {
    limits.cpus.resize(CPU_SETSIZE);
    std::iota(limits.cpus.begin(), limits.cpus.end(), 0);
  }
  // The system grants what it can.
  static_cast<void>(limits.impose());
}

// All of the machine's, and what its first caller can use where that is something else: the CPU,
// under a mask that hides every GPU.
DeviceChoice choose_for_all_callers(const Discovery& found, const std::vector<std::string>& names) {
  if (!names.empty()) {
    Inventory all = found.machine;
    std::ranges::copy_if(
        found.visible.devices, std::back_inserter(all.devices),
        [&](const Device& device) { return device.index >= found.machine.devices.size(); });
    return choose_devices(all, names);
  }
  DeviceChoice choice = choose_devices(found.machine, {});
  const DeviceChoice callers = choose_devices(found.visible, {});
  for (const Device& device : callers.devices) {
    if (find_same_card(choice.devices, device) != nullptr) continue;
    choice.devices.push_back(device);
    choice.notices = callers.notices;
  }
  return choice;
}

DeviceChoice choose_for(const Setup& setup, const Discovery& found) {
  const std::vector<std::string>& names =
      setup.device_names.empty() ? setup.settings.devices : setup.device_names;
  try {
    return setup.started_on_demand ? choose_for_all_callers(found, names)
                                   : choose_devices(found.visible, names);
  } catch (const Error& error) {
    if (!found.machine.gpu_driver_broken) throw;
    fail("{}; {}", join(found.machine.problems, "; "), error.what());
  }
}

}  // namespace

DeviceChoice choose_devices_now(const Setup& setup) {
  const Discovery found = discover_machine(Environment::current(), setup.settings.probe_timeout);
  DeviceChoice choice = choose_for(setup, found);
  choice.may_lack_some = found.machine.gpu_driver_broken;
  return choice;
}

Setup survey(const StateFolder& folder, bool on_demand,
             const std::vector<std::string>& device_names) {
  const Environment inherited = Environment::current();
  Setup setup{folder, load_settings(folder.settings()), with_mask(inherited, {})};
  setup.started_on_demand = on_demand;
  setup.arbiter_socket = ArbiterPlaces::from_environment().socket;
  setup.boot = trim(read_file("/proc/sys/kernel/random/boot_id", kKiB));
  setup.denied_nodes = denied_device_nodes();
  setup.inherited_limits = ProcessLimits::current();
  // The cores of a batch job or of an MPI rank are all that its dispatcher may have.
  shed_inherited_limits(setup.inherited_limits,
                        on_demand && device_names.empty() && batch_allocation().empty());

  const Discovery found = discover_machine(inherited, setup.settings.probe_timeout);
  setup.device_names = device_names;
  setup.has_broken_driver = found.machine.gpu_driver_broken;
  DeviceChoice choice = choose_for(setup, found);
  setup.devices = std::move(choice.devices);
  setup.notices = std::move(choice.notices);
  if (!found.visible.gpu_driver_broken) {
    setup.first_mask = visibility_mask(inherited);
    for (const Device& device : found.visible.devices)
      setup.under_first_mask.push_back(device.identity());
  }
  return setup;
}

}  // namespace gpuherd
