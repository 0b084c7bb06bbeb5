// What the dispatcher asks the monitor, the process that holds NVML and hwloc for it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpuherd/common/devices/pci_address.hpp"
#include "gpuherd/common/wire/helper_descriptors.hpp"

namespace gpuherd {

struct MonitoredDevice {
  std::optional<PciAddress> pci;
  std::optional<std::string> uuid;

  static auto fields(auto& self) { return std::tie(self.pci, self.uuid); }
};

struct SampleRequest {
  std::vector<MonitoredDevice> devices;
  bool with_distances = false;
  std::vector<std::int32_t> timed;  // the processes whose descendants' processor time is wanted

  static auto fields(auto& self) { return std::tie(self.devices, self.with_distances, self.timed); }
};

struct GpuProcess {
  std::int32_t pid = 0;
  // The process and its ancestors. Empty if the pid means nothing here, as in a container.
  std::vector<std::int32_t> lineage;
  std::uint64_t bytes = 0;
  bool computes = false;  // unlike a display server
  bool draws = false;
  std::string program;  // these two are empty where `lineage` is
  std::string user;
  std::uint32_t uid = 0;
  bool is_mps_client = false;
  std::optional<std::uint32_t> load_percent;  // that of MPS clients counts as their server's

  static auto fields(auto& self) {
    return std::tie(self.pid, self.lineage, self.bytes, self.computes, self.draws, self.program,
                    self.user, self.uid, self.is_mps_client, self.load_percent);
  }
};

struct DeviceSample {
  std::uint64_t free_bytes = 0;
  std::vector<GpuProcess> processes;
  std::optional<std::uint32_t> load_percent;
  std::optional<std::uint32_t> celsius;
  bool knows_free_bytes = true;   // a GPU that shares the host's memory does not
  std::optional<bool> exclusive;  // whether its compute mode is exclusive-process
  std::string fault;              // a fatal Xid or ECC error since the last sample, or empty

  static auto fields(auto& self) {
    return std::tie(self.free_bytes, self.processes, self.load_percent, self.celsius,
                    self.knows_free_bytes, self.exclusive, self.fault);
  }
};

// Between each two devices; smaller is closer.
using Distances = std::vector<std::vector<std::uint32_t>>;

// For each device, with the threads of a core side by side.
using NearCpus = std::vector<std::vector<std::uint32_t>>;

struct Sample {
  std::vector<std::optional<DeviceSample>> devices;  // nothing for those that NVML does not know
  Distances distances;
  NearCpus near_cpus;                // comes with the distances
  bool may_know_more_later = false;  // NVML has failed to start, and is tried again each time
  std::vector<std::chrono::milliseconds> cpu_times;

  static auto fields(auto& self) {
    return std::tie(self.devices, self.distances, self.near_cpus, self.may_know_more_later,
                    self.cpu_times);
  }
};

}  // namespace gpuherd
