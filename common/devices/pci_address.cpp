#include "gpuherd/common/devices/pci_address.hpp"

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

std::optional<PciAddress> PciAddress::parse(std::string_view text) {
  std::vector<std::string> parts = split(trim(text), ':');
  if (parts.size() == 2) parts.insert(parts.begin(), "0");
  if (parts.size() != 3) return std::nullopt;
  const std::vector<std::string> slot = split(parts[2], '.');
  if (slot.size() > 2) return std::nullopt;

  constexpr std::uint64_t kInvalid = UINT64_MAX;
  const auto hex = [&](std::string_view part) { return parse_digits(part, 16).value_or(kInvalid); };
  const std::uint64_t domain = hex(parts[0]);
  const std::uint64_t bus = hex(parts[1]);
  const std::uint64_t device = hex(slot[0]);
  const std::uint64_t function = slot.size() == 2 ? hex(slot[1]) : 0;
  if (domain > UINT32_MAX || bus > 0xff || device > 0x1f || function > 7) return std::nullopt;
  return PciAddress{static_cast<std::uint32_t>(domain), static_cast<std::uint8_t>(bus),
                    static_cast<std::uint8_t>(device), static_cast<std::uint8_t>(function)};
}

std::string PciAddress::text() const {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

}  // namespace gpuherd
