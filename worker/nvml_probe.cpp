#include "gpuherd/worker/nvml_probe.hpp"

#include <algorithm>
#include <array>

#include "gpuherd/common/devices/nvml_library.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr int kProhibitedMode = 2;

// nvmlPciInfo_t.
struct PciInfo {
  std::array<char, 16> short_address;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> address;
};

// Nothing for a card that is out of reach, closed to programs, or divided.
std::optional<DeviceView> view_of(const NvmlLibrary& nvml, unsigned number) {
  NvmlLibrary::Handle card = nullptr;
  std::array<char, 96> name{};
  std::array<char, 96> uuid{};
  PciInfo pci{};
  int mode = 0;
  if (!nvml.call("nvmlDeviceGetHandleByIndex_v2", number, &card) ||
      !nvml.call("nvmlDeviceGetName", card, name.data(), unsigned{name.size() - 1}) ||
      !nvml.call("nvmlDeviceGetUUID", card, uuid.data(), unsigned{uuid.size() - 1}) ||
      !nvml.call("nvmlDeviceGetPciInfo_v3", card, &pci) ||
      !nvml.call("nvmlDeviceGetComputeMode", card, &mode) || mode == kProhibitedMode)
    return std::nullopt;
  unsigned divided = 0;
  unsigned after_reset = 0;
  nvml.call("nvmlDeviceGetMigMode", card, &divided, &after_reset);
  if (divided != 0) return std::nullopt;
  return DeviceView{.name = name.data(),
                    .vendor = Vendor::nvidia,
                    .pci = PciAddress{pci.domain, static_cast<std::uint8_t>(pci.bus),
                                      static_cast<std::uint8_t>(pci.device)},
                    .uuid = uuid.data()};
}

// Only for entries that are numbers or whole UUIDs, of different cards.
std::vector<DeviceView> left_by_mask(const std::vector<DeviceView>& cards,
                                     const std::string& mask) {
  std::vector<DeviceView> left;
  for (const std::string& entry : split(mask, ',')) {
    const auto card = std::ranges::find_if(cards, [&](const DeviceView& view) {
      return entry == view.uuid || entry == std::to_string(&view - cards.data());
    });
    if (card == cards.end() || std::ranges::count(left, card->uuid, &DeviceView::uuid) > 0)
      return {};
    left.push_back(*card);
  }
  return left;
}

}  // namespace

ProbeReport probe_nvml() {
  const NvmlLibrary nvml;
  unsigned count = 0;
  nvml.call("nvmlDeviceGetCount_v2", &count);
  std::vector<DeviceView> cards;
  for (unsigned number = 0; number < count; ++number) {
    std::optional<DeviceView> view = view_of(nvml, number);
    // CUDA counts the fastest first, and only among equals is that the order of their addresses.
    if (!view || (!cards.empty() && view->name != cards.front().name)) return {};
    cards.push_back(std::move(*view));
  }
  std::ranges::sort(cards, {}, &DeviceView::pci);
  const std::optional<std::string> mask = Environment::current().get("CUDA_VISIBLE_DEVICES");
  return {mask ? left_by_mask(cards, *mask) : cards};
}

}  // namespace gpuherd
