#include "gpuherd/dispatcher/pauses.hpp"

#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

Pauses::Pauses(const Core& core) : core_(core) {
  for (const std::string& name : split(core.store.fact("paused"), ',')) {
    if (!name.empty()) paused_.insert(name);
  }
  tell_scheduler();
}

void Pauses::change(const SetPaused& request) {
  const std::vector<Device>& devices = core_.site.devices;
  std::set<std::string> paused = paused_;
  if (request.devices.empty() && request.paused) paused.insert("all");
  if (request.devices.empty() && !request.paused) paused.clear();
  // Resuming one device of a paused queue leaves the others paused.
  if (!request.paused && paused.erase("all") > 0) {
    for (const Device& device : devices) paused.insert(device.identity());
  }
  for (const DeviceIndex device : find_devices(devices, request.devices)) {
    if (request.paused) {
      paused.insert(devices[device].identity());
    } else {
      paused.erase(devices[device].identity());
    }
  }
  core_.store.set_fact("paused", join({paused.begin(), paused.end()}, ","));
  paused_ = std::move(paused);
  tell_scheduler();
}

void Pauses::drain() {
  draining_ = true;
  tell_scheduler();
}

bool Pauses::is_paused(DeviceIndex device) const {
  return is_queue_paused() || paused_.contains(core_.site.devices[device].identity());
}

void Pauses::tell_scheduler() const {
  DeviceSet devices;
  for (DeviceIndex device = 0; device < core_.site.devices.size(); ++device)
    devices[device] = is_paused(device);
  core_.scheduler.set_paused(is_queue_paused(), devices);
}

}  // namespace gpuherd
