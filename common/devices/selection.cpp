#include "gpuherd/common/devices/selection.hpp"

#include <algorithm>
#include <cctype>

#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

bool goes_by(const Device& device, std::string_view name) {
  // Short numbers are indices only: "3" must not find the UUID that happens to start with a 3.
  constexpr std::size_t kLongestIndex = 3;
  if (const auto index = parse_digits(name); index && name.size() <= kLongestIndex) {
    return *index == device.index;
  }
  if (to_lower(name) == device.id) return true;
  if (auto address = PciAddress::parse(name); address && device.pci) {
    if (std::ranges::count(name, ':') == 1) address->domain = device.pci->domain;
    return address == device.pci;
  }
  const std::string prefix = bare_uuid(name);
  return device.uuid && !prefix.empty() && bare_uuid(*device.uuid).starts_with(prefix);
}

std::string listed(const std::vector<Device>& devices) {
  std::string list;
  for (const Device& device : devices) {
    list += fmt::format("\n  {}  {}  {}", device.index, device.id, device.view().name);
  }
  return list;
}

}  // namespace

DeviceIndex find_device(const std::vector<Device>& devices, std::string_view name) {
  std::vector<Device> matches;
  DeviceIndex found = 0;
  for (DeviceIndex i = 0; i < devices.size(); ++i) {
    if (!goes_by(devices[i], trim(name))) continue;
    matches.push_back(devices[i]);
    found = i;
  }
  if (matches.size() > 1) fail("\"{}\" could mean any of these devices:{}", name, listed(matches));
  if (devices.empty()) fail("there is no device \"{}\", nor any other", name);
  if (matches.empty()) {
    const bool some_are_hidden = devices.back().index >= devices.size();
    fail("there is no device \"{}\"{}; these exist:{}", name,
         some_are_hidden
             ? " here (an index counts all of the machine's, also those that a mask hides)"
             : "",
         listed(devices));
  }
  return found;
}

std::vector<DeviceIndex> find_devices(const std::vector<Device>& devices,
                                      const std::vector<std::string>& names) {
  std::vector<DeviceIndex> found;
  const auto add = [&](DeviceIndex device) {
    if (std::ranges::find(found, device) == found.end()) found.push_back(device);
  };
  for (const std::string& name : names) {
    if (to_lower(name) == "all") {
      for (DeviceIndex device = 0; device < devices.size(); ++device) add(device);
    } else {
      add(find_device(devices, name));
    }
  }
  return found;
}

bool is_of_model(const Device& device, std::string_view model) {
  if (model.empty()) return true;
  const std::string name = " " + to_lower(device.view().name) + " ";
  const std::string part = to_lower(model);
  const auto are_digits = [](unsigned char one, unsigned char other) {
    return std::isdigit(one) != 0 && std::isdigit(other) != 0;
  };
  for (std::size_t at = name.find(part, 1); at != std::string::npos; at = name.find(part, at + 1)) {
    if (!are_digits(name[at - 1], part.front()) && !are_digits(part.back(), name[at + part.size()]))
      return true;
  }
  return false;
}

std::vector<DeviceIndex> first_choices(const std::vector<Device>& devices,
                                       std::vector<DeviceIndex> candidates, Purpose purpose) {
  const auto rank = [&](DeviceIndex device) {
    const DeviceView& view = devices[device].view();
    const bool programs = purpose == Purpose::programs;
    return std::tuple(view.kind == DeviceKind::cpu, programs && view.kind != DeviceKind::gpu,
                      programs && view.kind == DeviceKind::gpu && view.integrated);
  };
  if (candidates.empty()) return candidates;
  const auto best = rank(std::ranges::min(candidates, {}, rank));
  std::erase_if(candidates, [&](DeviceIndex device) {
    return !devices[device].asked_for && rank(device) != best;
  });
  return candidates;
}

std::optional<DeviceIndex> fastest_device(const std::vector<Device>& devices) {
  const auto best = std::ranges::max_element(devices, {}, [](const Device& device) {
    return std::tuple(device.is_usable(), !device.is_cpu(), device.view().peak_gflops());
  });
  if (best == devices.end() || !best->is_usable()) return std::nullopt;
  return best - devices.begin();
}

}  // namespace gpuherd
