// Answers about requests that change nothing.
#pragma once

#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// The nodes that could ever run the request, with their devices for it. Throws if there is none,
// and says why.
std::map<NodeId, Match> matching_nodes(const Scheduler& scheduler, const ResourceRequest& request);

// True if some node has free devices for it, and no other work for those.
bool has_uncontested_room(const Scheduler& scheduler, const ResourceRequest& request);

// Why the request has no allocation. For a nested task that is under way, it is empty.
std::string explain(const Scheduler& scheduler, AllocationId id, Rank rank,
                    const ResourceRequest& request);
// Why too few of those devices can be had. Empty if enough can.
std::string explain_devices(const Node& node, const ResourceRequest& request,
                            const std::vector<DeviceIndex>& devices, Claim claim);

// True if the request could be allocated while those allocations last.
bool fits_beside(const Scheduler& scheduler, const ResourceRequest& request,
                 const std::set<AllocationId>& lasting);

}  // namespace gpuherd
