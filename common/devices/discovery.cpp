#include "gpuherd/common/devices/discovery.hpp"

#include <algorithm>
#include <future>

#include "gpuherd/common/devices/device_nodes.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"

namespace gpuherd {
namespace {

// Cards without a UUID may agree in everything else, as those of an MI300A node do.
bool look_alike(const Device& a, const Device& b) {
  if (a.uuid && b.uuid) return a.uuid == b.uuid;
  return a.pci == b.pci && a.view().name == b.view().name;
}

bool is_visible(const Device& device, const Inventory& machine, const Inventory& masked,
                const Environment& mask) {
  const auto alike = [&](const Device& other) { return look_alike(device, other); };
  // A second driver for the card, such as Mesa's, may know nothing of masks.
  const auto seen = std::ranges::count_if(masked.devices, [&](const Device& other) {
    return alike(other) &&
           std::ranges::count(other.views, device.view().library, &DeviceView::library) > 0;
  });
  if (seen == 0) return false;
  if (device.is_cpu()) return true;
  if (device.view().vendor == Vendor::amd && hides_all_from_hip(mask)) return false;
  return seen >= std::ranges::count_if(machine.devices, alike) || is_left_by_number(mask, device);
}

Discovery discover_with(decltype(&probe_drivers) probe, const Environment& environment,
                        std::chrono::milliseconds time_limit) {
  const auto deadline =
      std::chrono::steady_clock::now() + time_for_cards(time_limit, count_nvidia_cards());
  const Environment mask = visibility_mask(environment);
  if (mask.entries.empty()) {
    const Inventory machine = probe(environment, deadline);
    return {machine, machine};
  }

  // Only the drivers know what a mask's numbers mean.
  std::future<Inventory> probing =
      std::async(std::launch::async, probe, with_hip_mask_for_opencl(environment), deadline);
  Discovery found{probe(with_mask(environment, {}), deadline)};
  const Inventory masked = probing.get();
  found.visible = {{}, masked.problems, masked.gpu_driver_broken};
  for (const Device& device : found.machine.devices) {
    if (is_visible(device, found.machine, masked, mask)) found.visible.devices.push_back(device);
  }
  auto index = static_cast<std::uint32_t>(found.machine.devices.size());
  for (Device device : masked.devices) {
    const auto alike = [&](const Device& other) { return look_alike(device, other); };
    if (std::ranges::any_of(found.machine.devices, alike)) continue;
    // A job's mask replaces the inherited one, so its numbers must count all of the cards.
    if (!device.is_cpu() && !device.goes_by_uuid)
      device.views.front().unusable = "its driver does not list it without the visibility mask";
    device.index = index++;
    found.visible.devices.push_back(std::move(device));
  }
  return found;
}

}  // namespace

std::chrono::milliseconds time_for_cards(std::chrono::milliseconds usual, std::size_t cards) {
  return usual * std::max<std::size_t>(cards, 4) / 4;
}

Discovery discover_machine(const Environment& environment, std::chrono::milliseconds time_limit) {
  Discovery found = discover_with(probe_drivers, environment, time_limit);
  if (!found.machine.gpu_driver_broken && !found.visible.gpu_driver_broken) return found;
  return discover_with(probe_drivers, environment, 2 * time_limit);
}

Inventory identify_devices(const Environment& environment, std::chrono::milliseconds time_limit) {
  const Inventory cards = discover_with(probe_nvidia_cards, environment, time_limit).visible;
  return cards.devices.empty() ? discover_devices(environment, time_limit) : cards;
}

DeviceChoice choose_devices(const Inventory& inventory, const std::vector<std::string>& names) {
  DeviceChoice choice{{}, inventory.problems};
  std::vector<DeviceIndex> wanted = find_devices(inventory.devices, names);
  std::ranges::sort(wanted);
  for (DeviceIndex device = 0; names.empty() && device < inventory.devices.size(); ++device) {
    if (!inventory.devices[device].is_cpu()) wanted.push_back(device);
  }
  if (wanted.empty() && inventory.gpu_driver_broken) {
    choice.notices.emplace_back(
        "no GPU can be used until its driver is mended; `gpuherd serve --devices all` uses the "
        "CPU");
  } else if (wanted.empty() && inventory.devices.empty()) {
    choice.notices.emplace_back(kNoDeviceFound);
  } else if (wanted.empty()) {
    wanted = find_devices(inventory.devices, {"all"});
    choice.notices.emplace_back("no GPU is visible; using the CPU through OpenCL");
  }

  for (const DeviceIndex index : wanted) {
    const Device& device = inventory.devices[index];
    if (device.is_usable()) {
      choice.devices.emplace_back(device).asked_for = !names.empty();
    } else {
      choice.notices.push_back(
          fmt::format("{} is unusable: {}", device.id, device.view().unusable));
    }
  }
  if (choice.devices.size() > kMaxDevices) {
    fail("more than {} devices are visible; choose some with --devices", kMaxDevices);
  }
  return choice;
}

}  // namespace gpuherd
