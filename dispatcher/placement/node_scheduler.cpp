#include "gpuherd/dispatcher/placement/node_scheduler.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace gpuherd {
namespace {

constexpr std::uint64_t kWhole = NodeDemand::kWhole;
constexpr Seconds kRestAfterRefusal{3};

}  // namespace

void NodeScheduler::set_nodes(const std::vector<NodeSpec>& nodes) {
  for (const NodeSpec& node : nodes) {
    devices_.push_back({kWhole * node.devices});
    cores_.push_back({kWhole * node.cores});
    all_devices_ += node.devices;
  }
}

void NodeScheduler::withdraw(Rank rank, NodeRequest request) {
  const auto line = lines_.find(request.demand);
  line->second.erase(rank);
  if (line->second.empty()) lines_.erase(line);
}

void NodeScheduler::list_first(std::size_t most, std::map<Rank, WorkId>& jobs) const {
  for (const auto& [demand, line] : lines_) {
    for (const auto& job : std::views::take(line, static_cast<std::ptrdiff_t>(most)))
      jobs.insert(job);
  }
}

std::uint64_t NodeScheduler::capacity_for(const NodeDemand& demand) const {
  std::uint64_t capacity = 0;
  for (const Pool& pool : demand.on_cores ? cores_ : devices_) capacity += pool.capacity;
  return capacity;
}

void NodeScheduler::release(WorkId job, NodeRequest request, bool began, Time now) {
  const std::size_t node = node_of_.extract(job).mapped();
  Pool& pool = pool_for(*request.demand, node);
  pool.load -= request.demand->weights[node];
  if (began) {
    pool.refused.clear();
  } else {
    pool.refused[request.demand] = now + kRestAfterRefusal;
  }
}

bool NodeScheduler::start_next(Time now) {
  std::map<Rank, const NodeDemand*> heads;
  for (const auto& [demand, line] : lines_) heads.emplace(line.begin()->first, demand);

  std::set<const Pool*> claimed;
  for (const auto& head : heads) {
    const NodeDemand& demand = *head.second;
    // A node that has given such a job back comes after all that have room.
    const auto fill = [&](std::size_t node) {
      const Pool& pool = pool_for(demand, node);
      const double part = static_cast<double>(pool.load + demand.weights[node]) /
                          static_cast<double>(pool.capacity);
      return std::tuple(part > 1, pool.refused.contains(&demand), part);
    };
    std::optional<std::size_t> best;
    for (std::size_t node = 0; node < devices_.size(); ++node) {
      const Pool& pool = pool_for(demand, node);
      const auto refusal = pool.refused.find(&demand);
      const bool rests = refusal != pool.refused.end() && now < refusal->second;
      if (demand.weights[node] == 0 || rests || claimed.contains(&pool)) continue;
      if (!best || fill(node) < fill(*best)) best = node;
    }
    if (!best) continue;
    // While there is plenty to do, a node holds one job more than it can run, which hides the round
    // trip. Near the end that job might sit there while another node idles.
    const std::map<Rank, WorkId>& line = lines_[&demand];
    Pool& pool = pool_for(demand, *best);
    const std::uint64_t spare = line.size() > 2 * all_devices_ && pool.refused.empty() ? kWhole : 0;
    if (pool.load + demand.weights[*best] > pool.capacity + spare) {
      claimed.insert(&pool);
      continue;
    }
    const WorkId job = line.begin()->second;
    pool.load += demand.weights[*best];
    node_of_[job] = *best;
    decisions_.emplace_back(StartOnNode{job, *best});
    withdraw(head.first, {&demand});
    return true;
  }
  return false;
}

}  // namespace gpuherd
