#include "gpuherd/dispatcher/server/pauses.hpp"

#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

Pauses::Pauses(const Setup& setup, Store& store, Scheduler& scheduler)
    : setup_(setup), store_(store), scheduler_(scheduler) {
  for (const std::string& name : split(store.fact("paused"), ',')) {
    if (!name.empty()) paused_.insert(name);
  }
}

void Pauses::change(const SetPaused& request) {
  const std::vector<Device>& devices = setup_.devices;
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
  store_.set_fact("paused", join({paused.begin(), paused.end()}, ","));
  paused_ = std::move(paused);
  tell_scheduler();
}

void Pauses::drain() {
  draining_ = true;
  tell_scheduler();
}

bool Pauses::is_paused(DeviceIndex device) const {
  return is_queue_paused() || paused_.contains(setup_.devices[device].identity());
}

void Pauses::tell_scheduler() const {
  DeviceSet devices;
  for (DeviceIndex device = 0; device < setup_.devices.size(); ++device)
    devices[device] = is_paused(device);
  scheduler_.set_paused(is_queue_paused());
  scheduler_.node(kLocalNode).set_paused(devices);
}

}  // namespace gpuherd
