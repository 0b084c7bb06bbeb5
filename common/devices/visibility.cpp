#include "gpuherd/common/devices/visibility.hpp"

#include <algorithm>
#include <map>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr const char* kNvidia = "CUDA_VISIBLE_DEVICES";
constexpr const char* kNvidiaOrder = "CUDA_DEVICE_ORDER";
constexpr const char* kAmd = "ROCR_VISIBLE_DEVICES";
constexpr const char* kIntel = "ZE_AFFINITY_MASK";
constexpr const char* kHip = "HIP_VISIBLE_DEVICES";
constexpr const char* kAmdOrdinals = "GPU_DEVICE_ORDINAL";

std::vector<std::string> entries_of(std::string_view list) {
  std::vector<std::string> entries;
  for (const std::string& entry : split(list, ',')) {
    if (!trim(entry).empty()) entries.emplace_back(trim(entry));
  }
  return entries;
}

// AMD's second layer, which counts among the cards that ROCR_VISIBLE_DEVICES has left.
std::optional<std::vector<std::string>> hip_layer(const Environment& mask) {
  std::optional<std::string> hip = mask.get(kHip);
  if (!hip) hip = mask.get(kNvidia);
  const std::vector<std::string> ordinals = entries_of(mask.get(kAmdOrdinals).value_or(""));
  if (!hip) return ordinals.empty() ? std::nullopt : std::optional(ordinals);
  std::vector<std::string> both = entries_of(*hip);
  std::erase_if(both, [&](const std::string& entry) {
    return !ordinals.empty() && std::ranges::count(ordinals, entry) == 0;
  });
  return both;
}

}  // namespace

Environment visibility_mask(const Environment& environment) {
  Environment mask;
  for (const char* name : kMaskVariables) {
    if (const auto value = environment.get(name)) mask.set(name, *value);
  }
  // The order changes which cards a numeric mask means.
  if (const auto order = environment.get(kNvidiaOrder); order && mask.get(kNvidia)) {
    mask.set(kNvidiaOrder, *order);
  }
  return mask;
}

Environment with_mask(Environment environment, const Environment& mask) {
  for (const char* name : kMaskVariables) environment.unset(name);
  environment.unset(kNvidiaOrder);
  environment.entries.insert(environment.entries.end(), mask.entries.begin(), mask.entries.end());
  return environment;
}

Environment with_hip_mask_for_opencl(Environment environment) {
  if (const auto layer = hip_layer(environment)) environment.set(kAmdOrdinals, join(*layer, ","));
  return environment;
}

bool hides_all_from_hip(const Environment& mask) {
  const auto layer = hip_layer(mask);
  return layer && (layer->empty() || layer->front().starts_with('-'));
}

bool is_left_by_number(const Environment& mask, const Device& device) {
  const bool amd = device.view().vendor == Vendor::amd;
  std::size_t number = device.vendor_index;
  if (const auto first_layer = mask.get(amd ? kAmd : kIntel)) {
    const std::vector<std::string> entries = entries_of(*first_layer);
    number = std::ranges::find(entries, std::to_string(number)) - entries.begin();
    if (number == entries.size()) return false;
  }
  const auto second_layer = amd ? hip_layer(mask) : std::nullopt;
  return !second_layer || std::ranges::count(*second_layer, std::to_string(number)) > 0;
}

void show_only(Environment& environment, const std::vector<const Device*>& devices, bool by_uuid) {
  by_uuid = by_uuid || std::ranges::any_of(devices, &Device::goes_by_uuid);
  std::map<Vendor, std::vector<std::string>> names;
  for (const Device* device : devices) {
    if (device->is_cpu()) continue;
    const Vendor vendor = device->view().vendor;
    const bool use_uuid = by_uuid && vendor == Vendor::nvidia && device->uuid;
    names[vendor].push_back(use_uuid ? device->identity() : std::to_string(device->vendor_index));
  }

  Environment mask;
  // The other vendors' cards stay at least as hidden as they were.
  for (const auto& [vendor, variable] :
       {std::pair{Vendor::amd, kAmd}, {Vendor::amd, kAmdOrdinals}, {Vendor::intel, kIntel}}) {
    const auto inherited = environment.get(variable);
    if (inherited && !names.contains(vendor)) mask.set(variable, *inherited);
  }
  if (names.contains(Vendor::amd)) {
    mask.set(kAmd, join(names[Vendor::amd], ","));
    // This hides nothing more, but Ray refuses to start with the first layer alone.
    std::vector<std::string> all;
    while (all.size() < names[Vendor::amd].size()) all.push_back(std::to_string(all.size()));
    mask.set(kHip, join(all, ","));
  }
  if (names.contains(Vendor::intel)) mask.set(kIntel, join(names[Vendor::intel], ","));
  // HIP applies NVIDIA's variable on top of AMD's, and the two together would leave nothing.
  if (names.contains(Vendor::nvidia) || !names.contains(Vendor::amd)) {
    mask.set(kNvidia, join(names[Vendor::nvidia], ","));
    mask.set(kNvidiaOrder, "PCI_BUS_ID");
  }
  environment = with_mask(std::move(environment), mask);
}

}  // namespace gpuherd
