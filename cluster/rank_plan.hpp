// Which GPUs and cores each rank of a node gets. A pure function, so that all ranks reach the same
// plan without talking to each other.
#pragma once

#include <cstdint>
#include <vector>

#include "gpuherd/common/devices/device.hpp"
#include "gpuherd/common/topology/topology.hpp"

namespace gpuherd {

enum class Policy : std::uint8_t {
  round_robin,  // local rank modulo the devices
  block,        // neighbouring ranks share a device
  spread,       // across NUMA nodes first
};

struct RankPlacement {
  std::vector<Device> devices;
  CpuSet cpus;
  std::vector<unsigned> numa_nodes;
};

struct RankLayout {
  std::uint32_t ranks = 1;
  std::uint32_t gpus_per_rank = 1;
  Policy policy = Policy::round_robin;
  bool divide_cpus = true;  // or else each rank gets all that are near its GPU
};

// A rank whose GPU has none of the `allowed` CPUs next to it keeps them all.
std::vector<RankPlacement> plan_ranks(const Topology& topology, const std::vector<Device>& devices,
                                      const CpuSet& allowed, const RankLayout& layout);

}  // namespace gpuherd
