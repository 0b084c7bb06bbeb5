// The score stage: which of the devices that a request is offered it should take.
#pragma once

#include "gpuherd/scheduler/decisions.hpp"
#include "gpuherd/scheduler/waiting_requests.hpp"

namespace gpuherd {

// True if this very job has just failed there, if others have lately done so, or if the device is
// under suspicion.
bool has_bad_record(const DeviceState& device, const Candidate& candidate, Time now);

// From devices on which it fits now: those that the other waiting requests would miss least.
std::vector<DeviceIndex> best_devices(const Node& node, const Candidate& candidate,
                                      std::vector<DeviceIndex> free, const WaitingRequests& waiting,
                                      const SchedulerPolicy& policy);

// From devices of which too few are free: those that are nearest to it. As they take no new jobs
// once they are reserved, the choice stays with them.
std::vector<DeviceIndex> soonest_free(const Node& node, const ResourceRequest& request,
                                      std::vector<DeviceIndex> offered,
                                      const SchedulerPolicy& policy);

}  // namespace gpuherd
