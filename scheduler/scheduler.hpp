#pragma once

#include "gpuherd/scheduler/decisions.hpp"
#include "gpuherd/scheduler/health_tracker.hpp"
#include "gpuherd/scheduler/learned_claims.hpp"
#include "gpuherd/scheduler/nested_scheduler.hpp"
#include "gpuherd/scheduler/waiting_requests.hpp"

namespace gpuherd {

// Gives allocations on nodes to requests, in order of rank. It is pure: it has no I/O and no clock,
// and knows nothing of what runs in an allocation. docs/dev/architecture.md describes its stages.
class Scheduler {
 public:
  explicit Scheduler(SchedulerPolicy policy = {}) : policy_(std::move(policy)) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() = default;

  // Adds a node, or the devices that a node has gained.
  Node& set_node(NodeId id, std::shared_ptr<const NodeSpec> spec);
  // Its allocations go with it.
  void remove_node(NodeId id);
  void nest(NestedScheduler& nested) { nested_.push_back(&nested); }

  void submit(AllocationId id, Rank rank, const ResourceRequest& request);
  void withdraw(AllocationId id, Rank rank, const ResourceRequest& request);
  // For what runs already, as after a restart.
  void adopt(AllocationId id, Rank rank, const ResourceRequest& request, Slot slot,
             Time since = {});
  // Its slot on one more node.
  void adopt_other(AllocationId id, const ResourceRequest& request, Slot slot);
  // For one that was adopted while its node lacked some of its devices.
  void rebook(AllocationId id, std::vector<DeviceIndex> devices);
  // One that has had its devices alone keeps only that claim, also of its grant.
  void shrink(AllocationId id, std::uint64_t claim);
  // It does nothing for an id that has no allocation.
  void release(AllocationId id);
  // The allocation outlives its job under the new id, for the next request with its reuse key.
  void keep_warm(AllocationId id, AllocationId warm, RunnerId runner, Time now);
  // The allocation keeps only its RAM and its grant. Returns the request by which it comes back.
  ResourceRequest suspend(AllocationId id);
  void revoke(AllocationId id);

  // While it is paused, idle allocations are revoked too.
  void set_paused(bool is_paused) { is_paused_ = is_paused; }
  // While there is a reason, nothing starts.
  void set_hold(std::string reason) { hold_ = std::move(reason); }
  // The running jobs that wait for other jobs.
  void set_waiters(std::set<AllocationId> waiters) { waiters_ = std::move(waiters); }

  // Replaces what `decisions` holds.
  void decide(Time now, std::vector<Decision>& decisions);
  // When `decide` must be called even if nothing happens.
  [[nodiscard]] std::optional<Time> next_deadline() const;

  // The first in rank of the requests that wait.
  [[nodiscard]] std::vector<AllocationId> first_in_line(std::size_t most) const;
  // These two give null for an id that has no allocation.
  Allocation* find(AllocationId id);
  [[nodiscard]] const Allocation* find(AllocationId id) const;

  // Those of an allocation, the first of which `find` goes by.
  [[nodiscard]] std::vector<NodeId> nodes_of(AllocationId id) const;

  Node& node(NodeId id) { return *(awake_[id] = &nodes_.at(id)); }
  [[nodiscard]] const Node& node(NodeId id) const { return nodes_.at(id); }
  [[nodiscard]] const Nodes& nodes() const { return nodes_; }
  [[nodiscard]] const WaitingRequests& waiting() const { return waiting_; }
  [[nodiscard]] const std::set<AllocationId>& waiters() const { return waiters_; }

  [[nodiscard]] bool is_paused() const { return is_paused_; }
  [[nodiscard]] const std::string& hold() const { return hold_; }
  [[nodiscard]] Time now() const { return now_; }
  LearnedClaims& claims() { return claims_; }
  [[nodiscard]] const LearnedClaims& claims() const { return claims_; }
  HealthTracker& health() { return health_; }

 private:
  void place_waiting(const DecisionContext& context);

  SchedulerPolicy policy_;
  Nodes nodes_;
  // A decision passes over the others, which are full and have not been touched since.
  std::map<NodeId, Node*> awake_;
  WaitingRequests waiting_{nodes_};
  LearnedClaims claims_;
  HealthTracker health_{nodes_};
  std::vector<NestedScheduler*> nested_;
  std::unordered_map<AllocationId, NodeId> node_of_;  // without guests
  std::multimap<AllocationId, NodeId> other_nodes_;
  std::set<AllocationId> waiters_;
  std::vector<Decision> decisions_;
  bool is_paused_ = false;
  std::string hold_;
  Time now_{};
};

}  // namespace gpuherd
