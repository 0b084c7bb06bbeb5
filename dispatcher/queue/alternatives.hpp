// Where else a job could run, once it has failed on some devices.
#pragma once

#include <set>

#include "gpuherd/dispatcher/queue/job_table.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

ResourceRequest avoiding(ResourceRequest request, std::set<Place> devices);

// The devices that a job could have, without the unhealthy and the paused ones.
struct Alternatives {
  bool are_enough = false;
  std::size_t free_places = 0;
};

Alternatives alternatives_for(const Scheduler& scheduler, const JobTable& jobs,
                              const QueuedJob& job, const std::set<Place>& failed);

// On all nodes, those with no more memory than the smallest card of the slot.
std::set<Place> cards_no_larger_than(const Slot& slot, const Scheduler& scheduler);

}  // namespace gpuherd
