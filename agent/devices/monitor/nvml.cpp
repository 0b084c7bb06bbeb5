#include "gpuherd/agent/devices/monitor/nvml.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"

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

struct ProcessLoad {
  unsigned pid;
  unsigned long long microseconds;
  unsigned gpu;
  std::array<unsigned, 3> memory_and_codecs;
};

constexpr unsigned kMostProcesses = 1024;
constexpr unsigned long long kNotAvailable = ~0ULL;
constexpr int kNvLinkCapability = 2;
constexpr int kDieSensor = 0;
constexpr int kNotFound = 6;
constexpr int kGpuIsLost = 15;
constexpr int kExclusiveProcessMode = 3;

// Drivers 535 before 535.98 gave the same functions a longer record.
std::size_t process_record_bytes(const std::string& driver_version) {
  const std::vector<std::string> version = split(driver_version, '.');
  const bool longer = version.size() > 1 && version[0] == "535" && parse_digits(version[1]) < 98U;
  return sizeof(ProcessInfo) + (longer ? sizeof(unsigned long long) : 0);
}

std::vector<std::int32_t> lineage_of(pid_t pid) {
  constexpr std::size_t kDeepest = 256;
  std::vector<std::int32_t> lineage;
  for (auto process = look_up_process(pid); process && lineage.size() < kDeepest;
       process = look_up_process(process->parent)) {
    lineage.push_back(process->pid);
  }
  // Docker's daemon is the parent of its containers.
  if (const auto keeper = parse_digits(variables_of(pid).get(kKeeperVariable).value_or("")))
    lineage.push_back(static_cast<std::int32_t>(*keeper));
  return lineage;
}

}  // namespace

Nvml::Nvml() : process_record_bytes_(process_record_bytes(driver_version())) {}

std::string Nvml::driver_version() const {
  std::array<char, 96> text{};
  call("nvmlSystemGetDriverVersion", text.data(), unsigned{text.size() - 1});
  return text.data();
}

std::uint32_t Nvml::card_count() const {
  unsigned cards = 0;
  call("nvmlDeviceGetCount_v2", &cards);
  return cards;
}

int Nvml::look_up(const MonitoredDevice& device, Handle& handle) const {
  if (device.uuid) return status_of("nvmlDeviceGetHandleByUUID", device.uuid->c_str(), &handle);
  if (!device.pci) return kNotFound;
  return status_of("nvmlDeviceGetHandleByPciBusId_v2", device.pci->text().c_str(), &handle);
}

Nvml::Handle Nvml::find(const MonitoredDevice& device) const {
  Handle handle = nullptr;
  return look_up(device, handle) == 0 ? handle : nullptr;
}

bool Nvml::add_processes(Handle device, const std::string& kind, DeviceSample& sample) const {
  std::vector<std::byte> records(kMostProcesses * process_record_bytes_);
  unsigned count = kMostProcesses;
  const std::string function = "nvmlDeviceGet" + kind + "RunningProcesses";
  if (!call((function + "_v3").c_str(), device, &count, records.data())) {
    count = kMostProcesses;
    if (!call((function + "_v2").c_str(), device, &count, records.data())) return false;
  }
  // A process that is in several lists has all of its memory in each. Within one list pids can
  // repeat, where a container hides them.
  const auto earlier = std::ssize(sample.processes);
  for (std::size_t i = 0; i < std::min(count, kMostProcesses); ++i) {
    ProcessInfo info{};
    std::memcpy(&info, &records[i * process_record_bytes_], sizeof info);
    const auto pid = static_cast<std::int32_t>(info.pid);
    const auto last = sample.processes.begin() + earlier;
    const auto known = std::ranges::find(sample.processes.begin(), last, pid, &GpuProcess::pid);
    const std::optional<uid_t> owner = owner_of(pid);
    GpuProcess& process = known != last ? *known
                                        : sample.processes.emplace_back(GpuProcess{
                                              .pid = pid,
                                              .lineage = lineage_of(pid),
                                              .bytes = info.bytes == kNotAvailable ? 0 : info.bytes,
                                              .program = program_of(pid),
                                              .user = owner ? name_of_user(*owner) : "",
                                              .uid = owner.value_or(0)});
    (kind == "Graphics" ? process.draws : process.computes) = true;
    process.is_mps_client |= kind == "MPSCompute";
  }
  return true;
}

// NVML leaves out the processes that have done nothing since that time.
void Nvml::add_loads(Handle device, DeviceSample& sample) const {
  const auto since = std::chrono::duration_cast<std::chrono::microseconds>(
      (std::chrono::system_clock::now() - std::chrono::seconds(1)).time_since_epoch());
  std::vector<ProcessLoad> loads(kMostProcesses);
  unsigned count = kMostProcesses;
  const int status = status_of("nvmlDeviceGetProcessUtilization", device, loads.data(), &count,
                               static_cast<unsigned long long>(since.count()));
  if (status != 0 && status != kNotFound) return;
  loads.resize(status == 0 ? std::min(count, kMostProcesses) : 0);
  for (GpuProcess& process : sample.processes) {
    const auto own =
        std::ranges::find(loads, static_cast<unsigned>(process.pid), &ProcessLoad::pid);
    if (!process.is_mps_client) process.load_percent = own != loads.end() ? own->gpu : 0;
  }
}

std::optional<DeviceSample> Nvml::sample(const MonitoredDevice& device) {
  // A search by UUID may fail because any card is lost. Then the last handle has to do, and only a
  // search by address can tell that this very card is the lost one.
  Handle& handle = handles_[device.uuid.value_or(device.pci ? device.pci->text() : "")];
  Handle found = nullptr;
  if (const int status = look_up(device, found); status != kGpuIsLost)
    handle = status == 0 ? found : nullptr;
  DeviceSample lost{.knows_free_bytes = false, .fault = "the GPU has fallen off the bus"};
  if (handle == nullptr)
    return look_up({.pci = device.pci}, found) == kGpuIsLost ? std::optional(lost) : std::nullopt;

  std::string fault = faults_.take_fault(handle);
  MemoryInfo memory{};
  if (status_of("nvmlDeviceGetMemoryInfo", handle, &memory) == kGpuIsLost) return lost;
  std::optional<DeviceSample> sample = sample_of(handle);
  if (fault.empty()) return sample;
  if (!sample) sample = DeviceSample{.knows_free_bytes = false};
  sample->fault = std::move(fault);
  return sample;
}

std::optional<DeviceSample> Nvml::sample_of(Handle handle) const {
  // Memory that is taken or freed between the calls must not look like a stranger's.
  MemoryInfo before{};
  MemoryInfo after{};
  DeviceSample sample;
  sample.knows_free_bytes = call("nvmlDeviceGetMemoryInfo", handle, &before);
  bool knows_processes = false;
  for (const char* kind : {"Compute", "MPSCompute", "Graphics"})
    knows_processes |= add_processes(handle, kind, sample);
  call("nvmlDeviceGetMemoryInfo", handle, &after);
  sample.free_bytes = std::max(before.free, after.free);

  if (!sample.processes.empty()) add_loads(handle, sample);
  Utilization utilization{};
  if (call("nvmlDeviceGetUtilizationRates", handle, &utilization))
    sample.load_percent = utilization.gpu;
  unsigned celsius = 0;
  if (call("nvmlDeviceGetTemperature", handle, kDieSensor, &celsius)) sample.celsius = celsius;
  int mode = 0;
  if (call("nvmlDeviceGetComputeMode", handle, &mode))
    sample.exclusive = mode == kExclusiveProcessMode;
  if (!sample.knows_free_bytes && !knows_processes && !sample.load_percent) return std::nullopt;
  return sample;
}

std::vector<DeviceSample> Nvml::sample_all_cards() const {
  std::vector<DeviceSample> samples;
  for (unsigned card = 0; card < card_count(); ++card) {
    Handle handle = nullptr;
    if (!call("nvmlDeviceGetHandleByIndex_v2", card, &handle)) continue;
    if (std::optional<DeviceSample> sample = sample_of(handle))
      samples.push_back(std::move(*sample));
  }
  return samples;
}

bool Nvml::are_linked(const MonitoredDevice& a, const MonitoredDevice& b) const {
  Handle one = find(a);
  Handle other = find(b);
  int status = -1;
  return one != nullptr && other != nullptr && one != other &&
         call("nvmlDeviceGetP2PStatus", one, other, kNvLinkCapability, &status) && status == 0;
}

}  // namespace gpuherd
