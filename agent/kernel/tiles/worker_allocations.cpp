#include "gpuherd/agent/kernel/tiles/worker_allocations.hpp"

#include <ranges>
#include <utility>

namespace gpuherd {
namespace {

constexpr std::size_t kMostTeamsLookedAt = 64;

}  // namespace

DeviceSet WorkerAllocations::paused(const DecisionContext& context) const {
  return context.is_paused ? ~DeviceSet() : crew_.node.paused() | crew_.node.grants().paused();
}

DeviceSet WorkerAllocations::in_service() const {
  DeviceSet devices;
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device)
    devices[device] = crew_.node.device(device).why_set_aside().empty();
  return devices;
}

void WorkerAllocations::note_demand(const KernelQueue::Entry& job, const DeviceSet& devices,
                                    Time now) {
  Node& node = crew_.node;
  const DeviceSet own = crew_.devices_of(job.caller);
  for (DeviceIndex device = 0; device < demand_.size(); ++device) {
    if (!devices[device]) continue;
    demand_[device] = std::min(job.rank, demand_[device].value_or(job.rank));
    if (!own[device]) continue;
    // A job's own devices need no request, and its grant covers its guest.
    Allocation* allocation = node.find(node.guest_id(device));
    if (allocation == nullptr)
      allocation = &node.add({.id = node.guest_id(device),
                              .slot = {node.id(), {device}},
                              .preemption = Preemption::by_rank,
                              .since = now,
                              .is_guest = true});
    allocation->host_of_guest = job.caller;
  }
}

void WorkerAllocations::release(DeviceIndex device) {
  crew_.node.grants().on_released(crew_.node.remove(crew_.node.guest_id(device)).id);
}

void WorkerAllocations::end_team_allocation(DeviceIndex device) {
  Node& node = crew_.node;
  if (node.device(device).guest != nullptr || crew_.workers[device].is_in_team() ||
      node.find(node.guest_id(device)) == nullptr)
    return;
  Allocation guest = node.remove(node.guest_id(device));
  guest.is_guest = true;
  guest.preemption = Preemption::by_rank;
  node.add(std::move(guest));
}

bool WorkerAllocations::has_grant_of(DeviceIndex device, Claim claim) const {
  const GrantBook::Grant* grant = crew_.node.grants().for_guest_on(device);
  return grant != nullptr && grant->covers(claim);
}

void WorkerAllocations::renew(DeviceIndex device, const DecisionContext& context) {
  const Node& node = crew_.node;
  const WorkerTrack& worker = crew_.workers[device];
  Allocation* allocation = node.device(device).guest;
  if (allocation == nullptr) return;
  const bool is_needed = demand_[device] || for_team_[device] || !worker.is_idle();
  if (!worker.has_context() && (!is_needed || allocation->is_revoked)) return release(device);
  if (is_needed) needed_at_[device] = context.now;
  // A lease gives way to all that have its priority.
  allocation->rank = demand_[device].value_or(
      Rank{worker.lease() ? worker.lease()->priority : INT32_MIN, UINT64_MAX});
  allocation->is_idle = !is_needed;
  allocation->is_revoked = allocation->is_revoked && !worker.is_up();
  if (is_needed || !node.grants().shared()[device] || !worker.is_up()) return;
  // The arbiter charges its user for an idle worker, so that does not stay for ever.
  const Time expires_at = needed_at_[device] + context.policy.keep_warm;
  allocation->is_revoked = expires_at <= context.now;
  if (!allocation->is_revoked) next_deadline_ = std::min(next_deadline_, expires_at);
}

bool WorkerAllocations::is_within_reach(const ResourceRequest& request) const {
  const Node& node = crew_.node;
  const auto has_only_workers = [&](DeviceIndex device) {
    return node.booking(device).jobs() == 0 &&
           std::ranges::count(node.grants().news().held_by_others, device) == 0;
  };
  return std::cmp_greater_equal(
      std::ranges::count_if(request.where->pin->devices, has_only_workers), request.devices);
}

// One device is enough for a job, so only the first is worth preempting for.
void WorkerAllocations::request_missing(
    std::vector<NestedScheduler::RankedRequest>& requests) const {
  const Node& node = crew_.node;
  std::map<Rank, std::vector<DeviceIndex>> missing;
  for (DeviceIndex device = 0; device < demand_.size(); ++device) {
    if (demand_[device] && node.find(node.guest_id(device)) == nullptr)
      missing[*demand_[device]].push_back(device);
  }
  // Tiles may use the devices that a team is gathering, until the team can have them all.
  if (!requests.empty() && node.grants().shared().any() && is_within_reach(requests[0].request))
    missing.erase(missing.upper_bound(requests[0].rank), missing.end());
  for (auto& [rank, devices] : missing) {
    bool has_one = false;
    for (DeviceIndex device = 0; device < demand_.size(); ++device)
      has_one |= demand_[device] == rank && node.device(device).guest != nullptr;
    requests.push_back({rank,
                        {.devices = has_one ? 0U : 1U,
                         .memory = kGuestBytes,
                         .where = pinned_to(node.id(), std::move(devices)),
                         .preemption = Preemption::by_rank,
                         .is_elastic = true}});
  }
}

std::vector<NestedScheduler::RankedRequest> WorkerAllocations::update(
    const DecisionContext& context) {
  const std::size_t count = crew_.workers.size();
  demand_.assign(count, std::nullopt);
  needed_at_.resize(count);
  for_team_.reset();
  next_deadline_ = Time::max();
  for (DeviceIndex device = 0; device < count; ++device) {
    crew_.node.device(device).out_of_service = crew_.workers[device].set_aside_reason();
    end_team_allocation(device);
  }

  const DeviceSet closed = paused(context);
  const DeviceSet usable = in_service();
  std::vector<NestedScheduler::RankedRequest> requests;
  jobs_.for_each_next([&](const KernelQueue::Entry& job) {
    note_demand(job, despite_pauses(job, closed) & usable, context.now);
  });
  for (const auto& [rank, id] : jobs_.waiting_teams() | std::views::take(kMostTeamsLookedAt)) {
    const KernelJob& job = jobs_.at(id);
    const DeviceSet devices = despite_pauses(job.entry(), closed) & usable;
    if (teams_.fits_now(job)) {
      note_demand(job.entry(), devices, context.now);
    } else if (std::optional<ResourceRequest> request =
                   requests.empty() ? teams_.request_for(job, devices) : std::nullopt) {
      for (const DeviceIndex device : request->where->pin->devices)
        for_team_[device] = has_grant_of(device, request->memory);
      if (for_team_.count() < request->devices) for_team_.reset();
      requests.push_back({rank, std::move(*request)});
    }
  }
  for (DeviceIndex device = 0; device < count; ++device) renew(device, context);
  request_missing(requests);
  return requests;
}

KernelAccess WorkerAllocations::settle(const DecisionContext& context) {
  KernelAccess access{.paused = paused(context)};
  for (DeviceIndex device = 0; device < crew_.workers.size(); ++device) {
    const DeviceState& state = crew_.node.device(device);
    WorkerTrack& worker = crew_.workers[device];
    if (state.guest == nullptr) continue;
    if (!state.guest->is_revoked) {
      access.allocated[device] = state.why_set_aside().empty();
      const bool is_only_for_its_host = crew_.node.grants().shared()[device] &&
                                        crew_.node.grants().held_by(state.guest->id) == nullptr;
      access.for_all[device] =
          access.allocated[device] && !state.booking.is_held_alone() && !is_only_for_its_host;
    } else if (!worker.has_context()) {
      next_deadline_ = context.now;
    } else if (worker.is_idle()) {
      worker.kill({}, crew_.orders);
    }
  }
  return access;
}

}  // namespace gpuherd
