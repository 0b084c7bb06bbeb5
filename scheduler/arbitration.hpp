// The stage for a node that has an arbiter. The arbiter chooses among the devices that it shares,
// so a request starts there on a grant, or asks for one.
#pragma once

#include "gpuherd/scheduler/decisions.hpp"
#include "gpuherd/scheduler/waiting_requests.hpp"

namespace gpuherd {

// False if the request is to go by the node's own bookings. Only the devices that the arbiter does
// not share are then left in `offered`.
bool needs_grant(const Node& node, const ResourceRequest& request,
                 std::vector<DeviceIndex>& offered);

// Returns a spare grant that the candidate can start on. Without one it asks for one.
GrantBook::Grant* secure_grant(Node& node, const Candidate& candidate,
                               std::vector<DeviceIndex> offered);
// Returns the devices that have been granted for an elastic request, and asks for the others.
std::vector<DeviceIndex> secure_elastic_grants(Node& node, const Candidate& candidate,
                                               const std::vector<DeviceIndex>& offered);

// Revokes the allocations that the arbiter wants back, or does not know of.
void heed_arbiter(Node& node, const DecisionContext& context);

// What the arbiter is to be told after a decision, without the jobs' names and numbers.
QueueState state_for_arbiter(const Node& node, const std::set<AllocationId>& waiters, Time now);

}  // namespace gpuherd
