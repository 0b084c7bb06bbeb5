#include "gpuherd/dispatcher/monitor/nvml.hpp"

#include <algorithm>

#include "gpuherd/common/posix/process_tree.hpp"

namespace gpuherd {
namespace {

// Not every toolkit has nvml.h. These layouts belong to versioned functions and do not change.
struct MemoryInfo {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

struct ProcessInfo {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

constexpr unsigned long long kNotAvailable = ~0ULL;
constexpr int kNvLinkCapability = 2;
constexpr int kDieSensor = 0;

std::vector<std::int32_t> lineage_of(pid_t pid) {
  constexpr std::size_t kDeepest = 256;
  std::vector<std::int32_t> lineage;
  for (auto process = look_up_process(pid); process && lineage.size() < kDeepest;
       process = look_up_process(process->parent)) {
    lineage.push_back(process->pid);
  }
  return lineage;
}

}  // namespace

Nvml::Nvml() : started_(call("nvmlInit_v2")) {}

Nvml::Handle Nvml::find(const MonitoredDevice& device) const {
  Handle handle = nullptr;
  if (!started_) return nullptr;
  if (device.uuid)
    return call("nvmlDeviceGetHandleByUUID", device.uuid->c_str(), &handle) ? handle : nullptr;
  return device.pci && call("nvmlDeviceGetHandleByPciBusId_v2", device.pci->text().c_str(), &handle)
             ? handle
             : nullptr;
}

void Nvml::add_processes(Handle device, const std::string& kind, DeviceSample& sample) const {
  constexpr unsigned kMostProcesses = 1024;
  std::vector<ProcessInfo> found(kMostProcesses);
  unsigned count = kMostProcesses;
  const std::string function = "nvmlDeviceGet" + kind + "RunningProcesses";
  if (!call((function + "_v3").c_str(), device, &count, found.data())) {
    count = kMostProcesses;
    if (!call((function + "_v2").c_str(), device, &count, found.data())) return;
  }
  found.resize(std::min(count, kMostProcesses));
  for (const ProcessInfo& info : found) {
    const auto pid = static_cast<std::int32_t>(info.pid);
    // A process that both draws and computes is in both lists, with all of its memory.
    if (kind == "Graphics" && std::ranges::count(sample.processes, pid, &GpuProcess::pid) > 0)
      continue;
    sample.processes.push_back(
        {pid, lineage_of(pid), info.bytes == kNotAvailable ? 0 : info.bytes, kind != "Graphics"});
  }
}

std::optional<DeviceSample> Nvml::sample(const MonitoredDevice& device) const {
  Handle handle = find(device);
  if (handle == nullptr) return std::nullopt;
  // Memory that is taken or freed between the calls must not look like a stranger's.
  MemoryInfo before{};
  MemoryInfo after{};
  DeviceSample sample;
  if (!call("nvmlDeviceGetMemoryInfo", handle, &before)) return std::nullopt;
  add_processes(handle, "Compute", sample);
  add_processes(handle, "Graphics", sample);
  call("nvmlDeviceGetMemoryInfo", handle, &after);
  sample.free_bytes = std::max(before.free, after.free);

  Utilization utilization{};
  if (call("nvmlDeviceGetUtilizationRates", handle, &utilization))
    sample.load_percent = utilization.gpu;
  unsigned celsius = 0;
  if (call("nvmlDeviceGetTemperature", handle, kDieSensor, &celsius)) sample.celsius = celsius;
  return sample;
}

bool Nvml::are_linked(const MonitoredDevice& a, const MonitoredDevice& b) const {
  Handle one = find(a);
  Handle other = find(b);
  int status = -1;
  return one != nullptr && other != nullptr && one != other &&
         call("nvmlDeviceGetP2PStatus", one, other, kNvLinkCapability, &status) && status == 0;
}

}  // namespace gpuherd
