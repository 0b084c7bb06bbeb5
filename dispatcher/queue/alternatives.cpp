#include "gpuherd/dispatcher/queue/alternatives.hpp"

#include <algorithm>

#include "gpuherd/common/error.hpp"
#include "gpuherd/scheduler/explain.hpp"

namespace gpuherd {

ResourceRequest avoiding(ResourceRequest request, std::set<Place> devices) {
  if (devices.empty() && (!request.where || request.where->avoid.empty())) return request;
  Constraints where = request.where ? *request.where : Constraints{};
  where.avoid = std::move(devices);
  request.where = std::make_shared<Constraints>(std::move(where));
  return request;
}

Alternatives alternatives_for(const Scheduler& scheduler, const JobTable& jobs,
                              const QueuedJob& job, const std::set<Place>& failed) try {
  // Such a job may be waiting for this one.
  const auto is_outer_job = [&](AllocationId holder) {
    return jobs.find(holder) != nullptr && jobs.find(holder)->terms.depth < job.terms.depth;
  };
  const ResourceRequest request = avoiding(job.terms.request, failed);
  Alternatives found;
  for (const auto& [id, match] : matching_nodes(scheduler, request)) {
    if (!scheduler.node(id).why_closed_to(request).empty()) continue;
    std::uint32_t sound = 0;
    std::uint32_t free = 0;
    for (const DeviceIndex device : match.devices) {
      const DeviceState& state = scheduler.node(id).device(device);
      if (state.health.verdict == DeviceHealth::Verdict::unhealthy ||
          scheduler.node(id).paused()[device] || std::ranges::any_of(state.holders, is_outer_job))
        continue;
      ++sound;
      free += state.booking.fits_now(request.memory) && state.health.failed_attempts < 2 ? 1 : 0;
    }
    found.are_enough |= sound >= request.devices;
    found.free_places += free / std::max(request.devices, 1U);
  }
  return found;
} catch (const Error&) {
  return {};
}

std::set<Place> cards_no_larger_than(const Slot& slot, const Scheduler& scheduler) {
  const auto memory_of = [&](NodeId node, DeviceIndex device) {
    return scheduler.node(node).spec().devices[device].view().memory_bytes;
  };
  std::uint64_t smallest = UINT64_MAX;
  for (const DeviceIndex device : slot.devices)
    smallest = std::min(smallest, memory_of(slot.node, device));
  std::set<Place> cards;
  for (const auto& [id, node] : scheduler.nodes()) {
    for (DeviceIndex device = 0; device < node.device_count(); ++device) {
      if (memory_of(id, device) <= smallest) cards.emplace(id, device);
    }
  }
  return cards;
}

}  // namespace gpuherd
