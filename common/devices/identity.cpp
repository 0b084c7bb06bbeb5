#include "gpuherd/common/devices/identity.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

using Views = std::vector<DeviceView>;

bool same_platform(const DeviceView& a, const DeviceView& b) {
  return a.api == b.api && a.library == b.library && a.platform == b.platform;
}

bool same_uuid(const DeviceView& a, const DeviceView& b) {
  return a.uuid && b.uuid && bare_uuid(*a.uuid) == bare_uuid(*b.uuid);
}

bool same_address(const DeviceView& a, const DeviceView& b) {
  if (!a.pci || !b.pci) return false;
  PciAddress other = *b.pci;
  if (!a.pci_domain_known || !b.pci_domain_known) other.domain = a.pci->domain;
  return *a.pci == other;
}

// A name proves identity only if, on both platforms, it fits a single device.
template <class Same>
bool match_only_each_other(const Views& all, const DeviceView& a, const DeviceView& b, Same same) {
  const auto matches_beside = [&](const DeviceView& one, const DeviceView& other) {
    return std::ranges::count_if(all, [&](const DeviceView& candidate) {
      return same_platform(candidate, other) && same(candidate, one);
    });
  };
  return same(a, b) && matches_beside(a, b) == 1 && matches_beside(b, a) == 1;
}

bool same_card(const Views& all, const DeviceView& a, const DeviceView& b) {
  if (a.vendor != b.vendor || (a.pci && b.pci && !same_address(a, b))) return false;
  if (match_only_each_other(all, a, b, same_uuid)) return true;
  // NVIDIA's drivers agree on UUIDs, so two that differ are two MIG instances. Others' do not.
  if (a.vendor == Vendor::nvidia && a.uuid && b.uuid && !same_uuid(a, b)) return false;
  return match_only_each_other(all, a, b, same_address);
}

std::vector<Device> group_by_card(const Views& views) {
  std::vector<Device> devices;
  for (const DeviceView& view : views) {
    const auto known = std::ranges::find_if(devices, [&](const Device& device) {
      const auto sibling = [&](const DeviceView& seen) { return same_platform(seen, view); };
      const auto twin = [&](const DeviceView& seen) { return same_card(views, seen, view); };
      return std::ranges::none_of(device.views, sibling) && std::ranges::any_of(device.views, twin);
    });
    Device& device = known != devices.end() ? *known : devices.emplace_back();
    device.views.push_back(view);
    if (view.pci && (!device.pci || view.pci_domain_known)) device.pci = view.pci;
    if (!device.uuid) device.uuid = view.uuid;
  }
  return devices;
}

void forget_repeated_uuids(std::vector<Device>& devices) {
  std::map<std::optional<std::string>, int> uses;
  for (const Device& device : devices) ++uses[device.uuid];
  for (Device& device : devices) {
    if (uses[device.uuid] > 1) device.uuid.reset();
  }
}

void assign_names(std::vector<Device>& devices) {
  std::map<std::string, int> taken;
  std::uint32_t nvidia_cards = 0;
  const bool has_mig = std::ranges::any_of(devices, &Device::is_mig_instance);
  for (Device& device : devices) {
    device.index = static_cast<std::uint32_t>(&device - devices.data());
    // CUDA is told to count in PCI order. The other vendors count as their platforms do.
    const bool nvidia = device.view().vendor == Vendor::nvidia && !device.is_cpu();
    device.vendor_index = nvidia ? nvidia_cards++ : device.view().ordinal;
    device.goes_by_uuid = nvidia && has_mig;
    if (!device.pci) {
      const std::string stem = device.is_cpu() ? "cpu" : "gpu";
      device.id = fmt::format("{}{}", stem, taken[stem]++);
      continue;
    }
    device.id = device.pci->text();
    if (std::ranges::count(devices, device.pci, &Device::pci) > 1) {
      device.id += fmt::format("/{}", taken[device.id]++);
    }
  }
}

}  // namespace

std::optional<std::string> format_uuid(const std::array<std::uint8_t, 16>& bytes, Vendor vendor,
                                       std::string_view device_name) {
  if (bytes == std::array<std::uint8_t, 16>{}) return std::nullopt;
  std::string text;
  if (vendor == Vendor::nvidia) {
    text = device_name.find(" MIG ") != std::string_view::npos ? "MIG-" : "GPU-";
  }
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", bytes[i]);
  }
  return text;
}

std::string bare_uuid(std::string_view uuid) {
  const std::string lower = to_lower(uuid);
  return lower.substr(lower.starts_with("gpu-") || lower.starts_with("mig-") ? 4 : 0);
}

std::vector<Device> merge_views(Views views) {
  std::ranges::stable_sort(views, {}, &DeviceView::api);
  std::vector<Device> devices = group_by_card(views);
  std::ranges::stable_sort(devices, {}, [](const Device& device) {
    return std::tuple(!device.pci, device.pci, device.is_cpu());
  });
  forget_repeated_uuids(devices);
  assign_names(devices);
  return devices;
}

const Device* find_same_card(const std::vector<Device>& devices, const Device& wanted) {
  const auto found = std::ranges::find(devices, wanted.identity(), &Device::identity);
  return found != devices.end() ? &*found : nullptr;
}

}  // namespace gpuherd
