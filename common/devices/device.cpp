#include "gpuherd/common/devices/device.hpp"

namespace gpuherd {

std::string name_of(DeviceKind kind) {
  if (kind == DeviceKind::accelerator) return "accelerator";
  return kind == DeviceKind::gpu ? "gpu" : "cpu";
}

Vendor vendor_with_pci_id(std::uint32_t id) {
  switch (id) {
    case 0x10de:
      return Vendor::nvidia;
    case 0x1002:
      return Vendor::amd;
    case 0x8086:
      return Vendor::intel;
    default:
      return Vendor::other;
  }
}

std::vector<std::string> Device::backends() const {
  std::vector<std::string> names;
  for (const DeviceView& seen : views) {
    if (names.empty() || names.back() != name_of(seen.api)) names.push_back(name_of(seen.api));
  }
  return names;
}

const DeviceView* Device::view_for(Api api) const {
  for (const DeviceView& candidate : views) {
    if (candidate.api == api && candidate.runs_kernels() && candidate.unusable.empty()) {
      return &candidate;
    }
  }
  return nullptr;
}

}  // namespace gpuherd
