#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "gpuherd/common/devices/api.hpp"
#include "gpuherd/common/devices/pci_address.hpp"

namespace gpuherd {

enum class DeviceKind : std::uint8_t { gpu, cpu, accelerator };
enum class Vendor : std::uint8_t { other, nvidia, amd, intel };

std::string name_of(DeviceKind kind);
Vendor vendor_with_pci_id(std::uint32_t id);

// A fact that is only shown, never decided on.
struct Property {
  std::string key;
  std::variant<bool, std::int64_t, std::string, std::vector<std::int64_t>> value;

  static auto fields(auto& self) { return std::tie(self.key, self.value); }
};

// What one driver says of one device.
struct DeviceView {
  Api api = Api::cuda;
  std::string library;   // the OpenCL driver's
  std::string platform;  // OpenCL's name for it
  std::uint32_t ordinal = 0;

  std::string name;
  Vendor vendor = Vendor::other;
  DeviceKind kind = DeviceKind::gpu;
  std::optional<PciAddress> pci;
  bool pci_domain_known = true;
  std::optional<std::string> uuid;

  std::uint64_t memory_bytes = 0;
  std::uint32_t multiprocessors = 0;
  std::uint32_t cores = 0;
  std::uint32_t clock_khz = 0;
  std::uint64_t resident_threads = 0;  // how many it takes to fill the device
  bool has_float64 = true;
  bool rounds_float32_correctly = true;
  std::string why_no_kernels;  // where this build has no code that the driver can load
  std::string unusable;        // the reason, if so
  std::vector<Property> properties;
  bool integrated = false;
  bool exclusive = false;  // its compute mode allows one process at a time
  bool unused = true;      // keeps the place of a flag that the cluster records of 0.2.0 have

  [[nodiscard]] bool runs_kernels() const { return why_no_kernels.empty(); }
  // Single precision, counting a fused multiply-add as two.
  [[nodiscard]] double peak_gflops() const { return 2.0 * cores * clock_khz / 1e6; }

  static auto fields(auto& self) {
    return std::tie(self.api, self.library, self.platform, self.ordinal, self.name, self.vendor,
                    self.kind, self.pci, self.pci_domain_known, self.uuid, self.memory_bytes,
                    self.multiprocessors, self.cores, self.clock_khz, self.resident_threads,
                    self.has_float64, self.rounds_float32_correctly, self.unused, self.unusable,
                    self.properties, self.integrated, self.exclusive, self.why_no_kernels);
  }
};

// One card, however many drivers see it.
struct Device {
  std::uint32_t index = 0;  // among all of the machine's, whatever a mask hides
  std::string id;
  std::optional<PciAddress> pci;
  std::optional<std::string> uuid;
  // Its number in the vendor's visibility variable.
  std::uint32_t vendor_index = 0;
  std::vector<DeviceView> views;  // never empty; CUDA's comes first
  bool goes_by_uuid = false;      // beside MIG instances, CUDA's numbers mean nothing
  bool asked_for = false;         // by name, when it was chosen

  [[nodiscard]] const DeviceView& view() const { return views.front(); }
  // Null if kernels cannot run on it through that API.
  [[nodiscard]] const DeviceView* view_for(Api api) const;
  // The names of the APIs that see it.
  [[nodiscard]] std::vector<std::string> backends() const;
  [[nodiscard]] bool is_usable() const { return view().unusable.empty(); }
  [[nodiscard]] bool is_cpu() const { return view().kind == DeviceKind::cpu; }
  [[nodiscard]] bool is_mig_instance() const { return uuid && uuid->starts_with("MIG-"); }
  // What a stored job remembers it by: of all its names, the one least likely to change.
  [[nodiscard]] const std::string& identity() const { return uuid ? *uuid : id; }

  static auto fields(auto& self) {
    return std::tie(self.index, self.id, self.pci, self.uuid, self.vendor_index, self.views,
                    self.goes_by_uuid, self.asked_for);
  }
};

// What the probe of one driver found.
struct ProbeReport {
  std::vector<DeviceView> views;
  std::string problem;
  bool driver_broken = false;  // present, unlike one that is merely not installed
  // Under MIG: entries for CUDA_VISIBLE_DEVICES, each of which shows one of the devices.
  std::vector<std::string> to_list_singly;

  static auto fields(auto& self) {
    return std::tie(self.views, self.problem, self.driver_broken, self.to_list_singly);
  }
};

}  // namespace gpuherd
