// Where cores, memory and GPUs sit in a machine, from hwloc. A target of its own, so that only the
// programs that need hwloc load it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpuherd/common/devices/device.hpp"

struct hwloc_topology;

namespace gpuherd {

// Numbered as the operating system does.
using CpuSet = std::set<unsigned>;

// "0-7,16-23".
std::string format_cpus(const CpuSet& cpus);

class Topology {
 public:
  static Topology of_this_machine();
  static Topology from_xml(const std::string& path);

  // Those that this process may run on; for a topology from a file, all of them.
  [[nodiscard]] CpuSet allowed_cpus() const;
  // All CPUs if the device's place is not known, and none if it could be one of several.
  [[nodiscard]] CpuSet cpus_near(const Device& device) const;
  // `cpus` grouped by core, in the machine's order.
  [[nodiscard]] std::vector<CpuSet> cores_of(const CpuSet& cpus) const;
  // The main memory next to those CPUs.
  [[nodiscard]] std::vector<unsigned> numa_nodes_of(const CpuSet& cpus) const;

  // Compute GPUs in PCI order, without management VGA chips.
  [[nodiscard]] std::vector<DeviceView> gpus() const;
  // Smaller is closer: one PCIe switch, one host bridge, one NUMA node, one package.
  [[nodiscard]] std::uint32_t distance(const std::optional<PciAddress>& a,
                                       const std::optional<PciAddress>& b) const;

  // Runs this process on `cpus` only, and has it take memory next to them first.
  void bind_this_process(const CpuSet& cpus) const;

 private:
  explicit Topology(const std::string& xml_path);

  std::shared_ptr<hwloc_topology> topology_;
};

}  // namespace gpuherd
