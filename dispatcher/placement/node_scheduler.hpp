#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/placement/requests.hpp"

namespace gpuherd {

// Which node of a cluster runs which job next. It only weighs each node's load; where on the node a
// job runs is up to that node's dispatcher, which gives back a job that it cannot start.
class NodeScheduler {
 public:
  explicit NodeScheduler(Decisions& decisions) : decisions_(decisions) {}

  void set_nodes(const std::vector<NodeSpec>& nodes);
  void add(WorkId job, Rank rank, NodeRequest request) {
    lines_[request.demand].emplace(rank, job);
  }
  void withdraw(Rank rank, NodeRequest request);
  void release(WorkId job, NodeRequest request, bool began, Time now);
  void place(Time now) {
    while (start_next(now)) continue;
  }
  // Adds the first `most` of each line.
  void list_first(std::size_t most, std::map<Rank, WorkId>& jobs) const;
  // Of all nodes together.
  [[nodiscard]] std::uint64_t capacity_for(const NodeDemand& demand) const;

 private:
  struct Pool {
    std::uint64_t capacity = 0;
    std::uint64_t load = 0;
    // What it has given back since it last finished a job, and when to offer such jobs again.
    std::map<const NodeDemand*, Time> refused;
  };

  Pool& pool_for(const NodeDemand& demand, std::size_t node) {
    return (demand.on_cores ? cores_ : devices_)[node];
  }
  bool start_next(Time now);

  Decisions& decisions_;
  std::vector<Pool> devices_;
  std::vector<Pool> cores_;
  std::size_t all_devices_ = 0;
  std::map<const NodeDemand*, std::map<Rank, WorkId>> lines_;
  std::unordered_map<WorkId, std::size_t> node_of_;
};

}  // namespace gpuherd
