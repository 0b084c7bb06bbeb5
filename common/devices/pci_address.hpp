#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

namespace gpuherd {

struct PciAddress {
  std::uint32_t domain = 0;
  std::uint8_t bus = 0;
  std::uint8_t device = 0;
  std::uint8_t function = 0;

  // As CUDA, NVML, sysfs or lspci spell it: any letter case, with a domain of any width or none.
  static std::optional<PciAddress> parse(std::string_view text);
  // "0000:3b:00.0", as in sysfs.
  [[nodiscard]] std::string text() const;

  auto operator<=>(const PciAddress&) const = default;
  static auto fields(auto& self) {
    return std::tie(self.domain, self.bus, self.device, self.function);
  }
};

}  // namespace gpuherd
