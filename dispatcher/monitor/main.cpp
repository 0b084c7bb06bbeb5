// gpuherd-monitor: the dispatcher starts it; it is not meant to be run by hand.
#include <sys/prctl.h>

#include <csignal>
#include <cstdio>

#include "gpuherd/common/topology/topology.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/dispatcher/monitor/nvml.hpp"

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

[[noreturn]] void serve(Channel channel) {
  const Nvml nvml;
  while (true) {
    const auto request = channel.receive<SampleRequest>();
    Sample sample;
    if (request.with_distances) {
      const Topology topology = Topology::of_this_machine();
      sample.distances = measure_distances(nvml, topology, request.devices);
      sample.near_cpus = find_near_cpus(topology, request.devices);
    }
    for (const MonitoredDevice& device : request.devices)
      sample.devices.push_back(nvml.sample(device));
    channel.send(sample);
  }
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) try {
  using namespace gpuherd;
  if (argc != 2 || std::string_view(argv[1]) != "serve")
    fail("this is a helper; run `gpuherd` instead");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  serve(Channel(Fd(kChannelDescriptor)));
} catch (const gpuherd::Disconnected&) {
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpuherd-monitor: %s\n", error.what());
  return 2;
}
