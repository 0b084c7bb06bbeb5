#pragma once

#include <map>
#include <optional>

#include "gpuherd/agent/devices/monitor/fault_watch.hpp"
#include "gpuherd/common/devices/nvml_library.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"

namespace gpuherd {

// What NVML shows of the devices. Without it, no device is known.
class Nvml : NvmlLibrary {
 public:
  Nvml();

  // Its `fault` tells of the time since the last sample of that device.
  [[nodiscard]] std::optional<DeviceSample> sample(const MonitoredDevice& device);
  [[nodiscard]] std::vector<DeviceSample> sample_all_cards() const;
  [[nodiscard]] std::uint32_t card_count() const;
  // Such as "580.65.06"; empty if it is not known.
  [[nodiscard]] std::string driver_version() const;
  using NvmlLibrary::has_failed_to_start;
  [[nodiscard]] bool are_linked(const MonitoredDevice& a, const MonitoredDevice& b) const;

 private:
  // Returns NVML's status.
  int look_up(const MonitoredDevice& device, Handle& handle) const;
  [[nodiscard]] Handle find(const MonitoredDevice& device) const;
  [[nodiscard]] std::optional<DeviceSample> sample_of(Handle handle) const;
  // Whether that list could be had.
  bool add_processes(Handle device, const std::string& kind, DeviceSample& sample) const;

  void add_loads(Handle device, DeviceSample& sample) const;

  std::size_t process_record_bytes_;
  std::map<std::string, Handle> handles_;  // by UUID, or else by address
  FaultWatch faults_{*this};
};

}  // namespace gpuherd
