#include "gpuherd/common/devices/visibility.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr const char* kNvidia = "CUDA_VISIBLE_DEVICES";
constexpr const char* kNvidiaOrder = "CUDA_DEVICE_ORDER";
constexpr const char* kAmd = "ROCR_VISIBLE_DEVICES";
constexpr const char* kIntel = "ZE_AFFINITY_MASK";
constexpr std::array kMasks{kNvidia, kAmd, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", kIntel};

}  // namespace

Environment visibility_mask(const Environment& environment) {
  Environment mask;
  for (const char* name : kMasks) {
    if (const auto value = environment.get(name)) mask.set(name, *value);
  }
  // The order changes which cards a numeric mask means.
  if (const auto order = environment.get(kNvidiaOrder); order && mask.get(kNvidia)) {
    mask.set(kNvidiaOrder, *order);
  }
  return mask;
}

Environment with_mask(Environment environment, const Environment& mask) {
  for (const char* name : kMasks) environment.unset(name);
  environment.unset(kNvidiaOrder);
  environment.entries.insert(environment.entries.end(), mask.entries.begin(), mask.entries.end());
  return environment;
}

void show_only(Environment& environment, const std::vector<const Device*>& devices, bool by_uuid) {
  by_uuid = by_uuid || std::ranges::any_of(devices, &Device::is_mig_instance);
  std::map<Vendor, std::vector<std::string>> names;
  for (const Device* device : devices) {
    if (device->is_cpu()) continue;
    const Vendor vendor = device->view().vendor;
    const bool use_uuid = by_uuid && vendor == Vendor::nvidia && device->uuid;
    names[vendor].push_back(use_uuid ? device->identity() : std::to_string(device->vendor_index));
  }

  Environment mask;
  if (names.contains(Vendor::amd)) mask.set(kAmd, join(names[Vendor::amd], ","));
  // Intel's driver takes an empty mask for none, so an inherited one is the tightest there is.
  if (names.contains(Vendor::intel)) {
    mask.set(kIntel, join(names[Vendor::intel], ","));
  } else if (const auto inherited = environment.get(kIntel)) {
    mask.set(kIntel, *inherited);
  }
  // HIP applies NVIDIA's variable on top of AMD's, and the two together would leave nothing.
  if (names.contains(Vendor::nvidia) || !names.contains(Vendor::amd)) {
    mask.set(kNvidia, join(names[Vendor::nvidia], ","));
    mask.set(kNvidiaOrder, "PCI_BUS_ID");
  }
  environment = with_mask(std::move(environment), mask);
}

}  // namespace gpuherd
