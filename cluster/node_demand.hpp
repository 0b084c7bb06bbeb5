// How much of each node a job would take.
#pragma once

#include "gpuherd/cluster/messages.hpp"
#include "gpuherd/dispatcher/placement/requests.hpp"

namespace gpuherd {

// The node's devices that the job names; the usual ones if it names none.
std::vector<const Device*> devices_for(const NodeOffer& node, const JobSpec& job);

// Throws for a job that no node could run.
NodeDemand demand_of(const JobSpec& job, const KernelSources& kernels,
                     const std::vector<NodeOffer>& nodes);

}  // namespace gpuherd
