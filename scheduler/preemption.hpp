// The preempt stage: which allocations are revoked for a request that does not fit. Nobody is
// revoked unless that is all the request lacks, or a card would stand empty while it waits.
#pragma once

#include "gpuherd/scheduler/decisions.hpp"
#include "gpuherd/scheduler/waiting_requests.hpp"

namespace gpuherd {

void revoke(Allocation& allocation, std::vector<Decision>& decisions);

// Revokes the victims that are missed least, and returns the devices that they clear. Returns none
// if too few could be cleared.
std::vector<DeviceIndex> preempt_on_devices(Node& node, const Candidate& candidate,
                                            const std::vector<DeviceIndex>& offered,
                                            const DecisionContext& context);
void preempt_on_host(Node& node, const Candidate& candidate, Resources room,
                     const DecisionContext& context);
void preempt_place_without_device(Node& node, const Candidate& candidate,
                                  const DecisionContext& context);

// Revokes the guests that leave too little room on those devices. True if there are none.
bool clear_of_guests(Node& node, const std::vector<DeviceIndex>& devices, Claim claim,
                     const DecisionContext& context);

// Revokes the idle allocations on paused devices, and the warm ones whose time is up.
void revoke_expired(Node& node, const DecisionContext& context);

}  // namespace gpuherd
