// gpuherd-monitor: the dispatcher starts it; it is not meant to be run by hand.
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "gpuherd/agent/devices/monitor/nvml.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/topology/topology.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/model/protocols/keeper_protocol.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

namespace gpuherd {
namespace {

Distances measure_distances(const Nvml& nvml, const Topology& topology,
                            const std::vector<MonitoredDevice>& devices) {
  // More than any distance over PCIe, so that NVLink decides first.
  constexpr std::uint32_t kWithoutNvLink = 1000;
  if (devices.size() < 3) return {};

  Distances distances(devices.size(), std::vector<std::uint32_t>(devices.size()));
  for (std::size_t a = 0; a < devices.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      distances[a][b] = distances[b][a] =
          topology.distance(devices[a].pci, devices[b].pci) +
          (nvml.are_linked(devices[a], devices[b]) ? 0 : kWithoutNvLink);
    }
  }
  return distances;
}

NearCpus find_near_cpus(const Topology& topology, const std::vector<MonitoredDevice>& devices) {
  NearCpus near;
  for (const MonitoredDevice& device : devices) {
    std::vector<std::uint32_t>& cpus = near.emplace_back();
    for (const CpuSet& core :
         topology.cores_of(topology.cpus_near({.pci = device.pci, .views = {{.pci = device.pci}}})))
      cpus.insert(cpus.end(), core.begin(), core.end());
  }
  return near;
}

bool uses_cuda(pid_t pid) {
  const std::string folder = fmt::format("/proc/{}/fd", pid);
  return std::ranges::any_of(list_folder(folder), [&](const std::string& name) {
    std::error_code closed;
    return std::filesystem::read_symlink(path_under(folder, name), closed) == "/dev/nvidia-uvm";
  });
}

// Whether a process below this one's parent, a keeper, is on a card that has load.
bool has_work_on_gpu() {
  std::vector<pid_t> own = descendants_of(getppid());
  std::erase(own, getpid());
  const auto is_own = [&](const GpuProcess& process) {
    return std::ranges::count(own, process.pid) > 0;
  };
  const Nvml nvml;
  for (int look = 0; look < 5 && nvml.card_count() > 0; ++look) {
    bool is_listed = false;
    bool has_load = false;
    for (const DeviceSample& card : nvml.sample_all_cards()) {
      const bool is_here = std::ranges::any_of(card.processes, is_own);
      // A MIG card does not tell its load.
      const bool is_busy = card.load_percent != 0U;
      if (is_here && is_busy) return true;
      is_listed = is_listed || is_here;
      has_load = has_load || is_busy;
    }
    // In a container, NVML's pids are not ours.
    if (!is_listed && has_load && std::ranges::any_of(own, uses_cuda)) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  return false;
}

std::chrono::milliseconds cpu_time_below(pid_t ancestor) {
  std::chrono::milliseconds time{};
  for (const pid_t pid : descendants_of(ancestor))
    time += look_up_process(pid).value_or(ProcessEntry{}).cpu_time;
  return time;
}

[[noreturn]] void serve(Channel channel) {
  std::optional<Nvml> nvml;
  while (true) {
    const auto request = channel.receive<SampleRequest>();
    if (!nvml || nvml->has_failed_to_start()) nvml.emplace();
    Sample sample{.may_know_more_later = nvml->has_failed_to_start()};
    if (request.with_distances) {
      const Topology topology = Topology::of_this_machine();
      sample.distances = measure_distances(*nvml, topology, request.devices);
      sample.near_cpus = find_near_cpus(topology, request.devices);
    }
    for (const MonitoredDevice& device : request.devices)
      sample.devices.push_back(nvml->sample(device));
    for (const pid_t pid : request.timed) sample.cpu_times.push_back(cpu_time_below(pid));
    channel.send(sample);
  }
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) try {
  using namespace gpuherd;
  const std::string_view verb = argc > 1 ? argv[1] : "";
  if (verb != "serve" && verb != "look") fail("this is a helper; run `gpuherd` instead");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (verb == "look") return has_work_on_gpu() ? 0 : kExitIdle;
  check_versions(argv[argc - 1], exact_version(), "the installed monitor");
  serve(Channel(Fd(kChannelDescriptor)));
} catch (const gpuherd::Disconnected&) {
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpuherd-monitor: %s\n", error.what());
  return 2;
}
