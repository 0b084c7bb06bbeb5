#include "gpuherd/cluster/rank_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

// Each rank's first device; any further ones follow it in the list.
std::vector<std::size_t> first_devices(const std::vector<CpuSet>& near, const RankLayout& layout) {
  const std::size_t width = layout.gpus_per_rank;
  const std::size_t groups = near.size() / width;
  std::vector<std::size_t> spread_order(groups);
  std::iota(spread_order.begin(), spread_order.end(), 0);
  std::map<CpuSet, std::size_t> seen;
  std::vector<std::size_t> place_on_node(groups);
  for (std::size_t group = 0; group < groups; ++group)
    place_on_node[group] = seen[near[group * width]]++;
  std::ranges::stable_sort(spread_order, {},
                           [&](std::size_t group) { return place_on_node[group]; });

  std::vector<std::size_t> firsts(layout.ranks);
  for (std::size_t rank = 0; rank < layout.ranks; ++rank) {
    firsts[rank] = rank * width % near.size();
    if (layout.policy == Policy::spread) firsts[rank] = spread_order[rank % groups] * width;
    if (layout.policy == Policy::block && layout.ranks > groups)
      firsts[rank] = rank * groups / layout.ranks * width;
  }
  return firsts;
}

// Whole cores where there are enough, else hardware threads, else those in turn.
std::vector<CpuSet> divide(const Topology& topology, const CpuSet& cpus, std::size_t parts) {
  std::vector<CpuSet> units = topology.cores_of(cpus);
  if (units.size() < parts) {
    std::vector<CpuSet> threads;
    for (const CpuSet& core : units) {
      for (const unsigned cpu : core) threads.push_back({cpu});
    }
    units = std::move(threads);
  }
  std::vector<CpuSet> shares(parts);
  for (std::size_t part = 0; part < parts; ++part) {
    const std::size_t first = part * units.size() / parts;
    for (std::size_t unit = first; unit < std::max(first + 1, (part + 1) * units.size() / parts);
         ++unit) {
      shares[part].insert(units[unit].begin(), units[unit].end());
    }
  }
  return shares;
}

}  // namespace

std::vector<RankPlacement> plan_ranks(const Topology& topology, const std::vector<Device>& devices,
                                      const CpuSet& allowed, const RankLayout& layout) {
  if (layout.gpus_per_rank == 0 || layout.gpus_per_rank > devices.size()) {
    fail("each rank is to get {}, and this node has {}", counted(layout.gpus_per_rank, "device"),
         devices.size());
  }
  if (layout.gpus_per_rank > 1 && std::ranges::any_of(devices, &Device::is_mig_instance))
    fail(
        "a program can use only one MIG instance; give each rank one GPU, or name whole cards with "
        "--devices");
  std::vector<CpuSet> near;
  for (const Device& device : devices) {
    std::erase_if(near.emplace_back(topology.cpus_near(device)),
                  [&](unsigned cpu) { return !allowed.contains(cpu); });
  }

  std::vector<RankPlacement> plan(layout.ranks);
  std::map<CpuSet, std::vector<std::size_t>> neighbours;
  const std::vector<std::size_t> firsts = first_devices(near, layout);
  for (std::size_t rank = 0; rank < plan.size(); ++rank) {
    for (std::size_t i = 0; i < layout.gpus_per_rank; ++i) {
      plan[rank].devices.push_back(devices[(firsts[rank] + i) % devices.size()]);
    }
    neighbours[near[firsts[rank]]].push_back(rank);
  }
  for (const auto& [cpus, ranks] : neighbours) {
    const std::vector<CpuSet> shares =
        layout.divide_cpus && !cpus.empty()
            ? divide(topology, cpus, ranks.size())
            : std::vector(ranks.size(), cpus.empty() ? allowed : cpus);
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      plan[ranks[i]].cpus = shares[i];
      plan[ranks[i]].numa_nodes = topology.numa_nodes_of(shares[i]);
    }
  }
  return plan;
}

}  // namespace gpuherd
