#pragma once

#include "gpuherd/scheduler/reservations.hpp"

namespace gpuherd {

// One node's part in one decision. It takes a candidate through the stages that follow the order:
// filter, reuse, arbitration, score, preempt, and then allocate or reserve.
class NodeRound {
 public:
  NodeRound(Node& node, const WaitingRequests& waiting, const LearnedClaims& claims,
            const DecisionContext& context)
      : node_(node),
        waiting_(waiting),
        claims_(claims),
        context_(context),
        reservations_(node, context) {}

  // False if no request could start on the node, or have anybody leave it.
  static bool is_worth_it(const Node& node, const WaitingRequests& waiting);

  [[nodiscard]] bool offers_enough(const ResourceRequest& key, const WaitingRequests::Line& line,
                                   const WaitingLine::Size& size) const;
  bool yield_to_guests(Rank rank) { return reservations_.yield_to_guests(rank); }

  // Of several nodes, the candidate goes to the one with the least cost.
  using Cost = std::tuple<bool, bool, bool, double>;
  [[nodiscard]] Cost cost_of(Candidate candidate) const;

  // True if it has been allocated.
  bool place(Candidate candidate);

  struct Choice {
    std::vector<DeviceIndex> devices;
    bool is_ready = false;
    AllocationId reused;
    GrantBook::Grant* grant = nullptr;
  };
  // `place` in two steps, for a request that needs several nodes at once.
  struct Plan {
    Candidate candidate;
    std::optional<Choice> choice;
    bool is_ready = false;
  };
  Plan plan(Candidate candidate);
  void allocate(Plan plan);
  void reserve(const Plan& plan);

  [[nodiscard]] NodeId node() const { return node_.id(); }

 private:
  // Fills in the claim that it has learned for this node, and returns the devices that it is
  // offered.
  std::vector<DeviceIndex> filter(Candidate& candidate) const;
  [[nodiscard]] AllocationId find_warm(const ResourceRequest& request,
                                       const std::vector<DeviceIndex>& offered) const;
  // Takes out the devices that have just failed it, if others are free for it.
  void avoid_bad_records(const Candidate& candidate, std::vector<DeviceIndex>& offered) const;
  // Those that jobs with "memory": "auto" have not filled in time or in cores.
  [[nodiscard]] std::vector<DeviceIndex> open_among(std::vector<DeviceIndex> devices,
                                                    const Candidate& candidate) const;
  // True if it can have its part of the host now. If not, it reserves that.
  bool secure_host(const Candidate& candidate);
  // Nothing if it has to wait without reserving devices.
  std::optional<Choice> choose(const Candidate& candidate, std::vector<DeviceIndex> offered);
  std::optional<Choice> choose_without_device(const Candidate& candidate);
  void place_elastic(const Candidate& candidate, std::vector<DeviceIndex> offered);
  [[nodiscard]] bool may_start(const ResourceRequest& request) const;

  Node& node_;
  const WaitingRequests& waiting_;
  const LearnedClaims& claims_;
  const DecisionContext& context_;
  Reservations reservations_;
  // In these lines, only a smaller claim than this needs a grant asked for.
  std::map<const WaitingRequests::Line*, std::uint64_t> asked_from_;
};

// What a request is given when it has that slot.
Allocation allocation_for(AllocationId id, Rank rank, const ResourceRequest& request, Slot slot,
                          Time since);

}  // namespace gpuherd
