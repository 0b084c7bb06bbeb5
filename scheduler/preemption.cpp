#include "gpuherd/scheduler/preemption.hpp"

#include <tuple>

namespace gpuherd {
namespace {

// Who would have to leave a device.
struct Plan {
  DeviceIndex device = 0;
  std::vector<AllocationId> victims;
  // How many of them are busy, how many are not revoked yet, and their highest priority.
  std::tuple<int, int, std::int32_t> cost{0, 0, INT32_MIN};
};

bool gives_way(const Allocation& holder, const Candidate& candidate,
               const DecisionContext& context) {
  if (!holder.gives_way_at(context.now)) return false;
  if (holder.is_idle || holder.is_revoked) return true;
  Rank rank = candidate.rank;
  // A pool's processes arrive in any order, and must not drive each other out.
  if (candidate.request.preemption == Preemption::by_rank && !candidate.request.is_elastic)
    rank.arrival = UINT64_MAX;
  if (context.policy.precedence) return context.policy.precedence(holder.rank, rank);
  return holder.preemption == Preemption::by_priority ? rank.priority > holder.rank.priority
                                                      : rank < holder.rank;
}

// Those that give way to the candidate and that `is_in_the_way` accepts, the least missed first.
std::vector<Allocation*> possible_victims(Node& node, const Candidate& candidate,
                                          const DecisionContext& context,
                                          const auto& is_in_the_way) {
  std::vector<Allocation*> victims;
  for (const AllocationId id : node.preemptible()) {
    Allocation& holder = node.at(id);
    if (is_in_the_way(holder) && gives_way(holder, candidate, context)) victims.push_back(&holder);
  }
  std::ranges::stable_sort(victims, {}, [](const Allocation* victim) {
    return std::tuple(!victim->is_idle, !victim->is_revoked, victim->rank.priority);
  });
  return victims;
}

std::optional<Plan> plan_for(Node& node, DeviceIndex device, const Candidate& candidate,
                             const DecisionContext& context) {
  const ResourceRequest& request = candidate.request;
  DeviceBooking booking = node.booking(device);
  const auto fits = [&] {
    return request.is_elastic ? booking.fits_guest(request.memory)
                              : booking.fits_now(request.memory);
  };
  const auto is_there = [&](const Allocation& holder) { return holder.has_device(device); };
  Plan plan{device};
  for (const Allocation* victim : possible_victims(node, candidate, context, is_there)) {
    if (fits()) break;
    booking.unbook(victim->slot.memory);
    plan.victims.push_back(victim->id);
    auto& [busy, unrevoked, priority] = plan.cost;
    busy += victim->is_idle ? 0 : 1;
    unrevoked += victim->is_revoked ? 0 : 1;
    priority = std::max(priority, victim->rank.priority);
  }
  return fits() ? std::optional(std::move(plan)) : std::nullopt;
}

// A job that is suspended keeps its RAM.
Resources freed_by_revoking(const Allocation& victim) {
  Resources freed = victim.slot.host;
  if (victim.preemption == Preemption::by_priority && !victim.slot.devices.empty())
    freed[Resource::ram] = 0;
  return freed;
}

}  // namespace

void revoke(Allocation& allocation, std::vector<Decision>& decisions) {
  // A guest's owner looks for itself after each decision.
  if (!allocation.is_revoked && !allocation.is_guest) decisions.emplace_back(Revoke{allocation.id});
  allocation.is_revoked = true;
}

std::vector<DeviceIndex> preempt_on_devices(Node& node, const Candidate& candidate,
                                            const std::vector<DeviceIndex>& offered,
                                            const DecisionContext& context) {
  if (node.preemptible().empty()) return {};
  std::vector<Plan> plans;
  for (const DeviceIndex device : offered) {
    if (auto plan = plan_for(node, device, candidate, context)) plans.push_back(std::move(*plan));
  }
  if (plans.size() < candidate.request.devices) return {};
  std::ranges::stable_sort(plans, {}, &Plan::cost);
  plans.resize(candidate.request.devices);
  std::vector<DeviceIndex> devices;
  for (const Plan& plan : plans) {
    devices.push_back(plan.device);
    for (const AllocationId victim : plan.victims) revoke(node.at(victim), context.decisions);
  }
  return devices;
}

void preempt_on_host(Node& node, const Candidate& candidate, Resources room,
                     const DecisionContext& context) {
  const Resources& needs = candidate.request.host;
  const auto frees_what_is_short = [&](const Allocation& holder) {
    return std::ranges::any_of(kResources, [&](Resource resource) {
      return needs[resource] > room[resource] && freed_by_revoking(holder)[resource] > 0;
    });
  };
  std::vector<Allocation*> victims;
  for (Allocation* victim : possible_victims(node, candidate, context, frees_what_is_short)) {
    if (needs.fits_within(room)) break;
    room += freed_by_revoking(*victim);
    victims.push_back(victim);
  }
  for (Allocation* victim : victims) {
    if (needs.fits_within(room) || victim->preemption != Preemption::by_priority)
      revoke(*victim, context.decisions);
  }
}

void preempt_place_without_device(Node& node, const Candidate& candidate,
                                  const DecisionContext& context) {
  const std::vector<Allocation*> victims =
      possible_victims(node, candidate, context, [&](const Allocation& holder) {
        return holder.slot.devices.empty() && holder.depth == candidate.request.depth;
      });
  if (!victims.empty()) revoke(*victims.front(), context.decisions);
}

bool clear_of_guests(Node& node, const std::vector<DeviceIndex>& devices, Claim claim,
                     const DecisionContext& context) {
  bool is_clear = true;
  for (const DeviceIndex device : devices) {
    Allocation* guest = node.device(device).guest;
    if (guest == nullptr || node.booking(device).fits_beside_guest(claim)) continue;
    revoke(*guest, context.decisions);
    is_clear = false;
  }
  return is_clear;
}

void revoke_expired(Node& node, const DecisionContext& context) {
  const auto is_closed = [&](DeviceIndex device) {
    return node.paused()[device] || node.grants().paused()[device];
  };
  for (const AllocationId id : node.preemptible()) {
    Allocation& holder = node.at(id);
    if (!holder.is_idle || !holder.gives_way_at(context.now)) continue;
    if (context.is_paused || std::ranges::any_of(holder.slot.devices, is_closed) ||
        holder.warm_until.value_or(Time::max()) <= context.now)
      revoke(holder, context.decisions);
  }
}

}  // namespace gpuherd
