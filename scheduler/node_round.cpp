#include "gpuherd/scheduler/node_round.hpp"

#include <utility>

#include "gpuherd/scheduler/arbitration.hpp"
#include "gpuherd/scheduler/packing.hpp"
#include "gpuherd/scheduler/preemption.hpp"
#include "gpuherd/scheduler/scoring.hpp"

namespace gpuherd {

Allocation allocation_for(AllocationId id, Rank rank, const ResourceRequest& request, Slot slot,
                          Time since) {
  return {.id = id,
          .slot = std::move(slot),
          .rank = rank,
          .preemption = request.preemption,
          .reuse_key = request.reuse_key,
          .depth = request.depth,
          .since = since,
          .ends_by = request.limit == Seconds::max() ? Time::max() : since + request.limit,
          .is_guest = request.is_elastic,
          .packed_family = request.learns_memory ? request.family : 0,
          .uses_mps = request.uses_mps};
}

bool NodeRound::is_worth_it(const Node& node, const WaitingRequests& waiting) {
  if (!node.access().closed.empty()) return !node.allocations().empty();
  if (node.grants().shared().any() || !node.preemptible().empty()) return true;
  for (DeviceIndex device = 0; device < node.device_count(); ++device) {
    if (node.booking(device).fits_now(0) || node.booking(device).fits_guest(kGuestBytes))
      return true;
  }
  return std::ranges::any_of(waiting.lines(), [&](const auto& line) {
    return line.first.nodes > 1 ||
           (line.first.devices == 0 && node.has_place_without_device(line.first.depth));
  });
}

bool NodeRound::offers_enough(const ResourceRequest& key, const WaitingRequests::Line& line,
                              const WaitingLine::Size& size) const {
  const auto match = line.matches.find(node_.id());
  if (match == line.matches.end() || !node_.why_closed_to(key).empty()) return false;
  // A grant would lie idle while nothing can start.
  if (node_.grants().shared().any() && !key.is_elastic &&
      (!context_.may_start || !node_.hold(Node::Hold::shortage).empty()))
    return false;
  if (const auto asked = asked_from_.find(&line);
      asked != asked_from_.end() && size.claim >= asked->second)
    return false;
  return reservations_.offers_enough(
      key, match->second, size, claims_.claim_of(key, size.claim, node_.spec(), match->second));
}

std::vector<DeviceIndex> NodeRound::filter(Candidate& candidate) const {
  const Match& match = candidate.line->matches.at(node_.id());
  candidate.request.memory = claims_.claim_of(candidate.request, node_.spec(), match);
  return reservations_.offered(candidate.request, match);
}

std::vector<DeviceIndex> NodeRound::open_among(std::vector<DeviceIndex> devices,
                                               const Candidate& candidate) const {
  if (!candidate.request.memory) return devices;
  const Packing packing(node_, claims_, context_.waiters, candidate.request,
                        candidate.rank.priority);
  std::erase_if(devices,
                [&](DeviceIndex device) { return packing.bound_on(device) != PackingBound::none; });
  return devices;
}

NodeRound::Cost NodeRound::cost_of(Candidate candidate) const {
  std::vector<DeviceIndex> offered = filter(candidate);
  const ResourceRequest& request = candidate.request;
  const auto is_free = [&](DeviceIndex device) {
    return node_.booking(device).fits_now(request.memory);
  };
  const auto free =
      static_cast<std::uint32_t>(std::ranges::count_if(open_among(offered, candidate), is_free));
  const bool fits = free >= request.devices &&
                    request.host.fits_within(reservations_.host_room()) && may_start(request) &&
                    (request.devices > 0 || node_.has_place_without_device(request.depth));

  std::erase_if(offered, [&](DeviceIndex device) {
    return has_bad_record(node_.device(device), candidate, context_.now);
  });
  const bool is_bad =
      std::cmp_less(std::ranges::count_if(offered, is_free), std::min(free, request.devices));
  const bool is_warm = find_warm(request, offered) != AllocationId{};
  const std::size_t places =
      request.devices > 0 ? node_.device_count() : node_.spec().jobs_without_device;
  const double load = static_cast<double>(node_.allocations().size() + 1) /
                      static_cast<double>(std::max<std::size_t>(places, 1));
  return {!is_warm, !fits, is_bad, fits ? load : -static_cast<double>(free)};
}

AllocationId NodeRound::find_warm(const ResourceRequest& request,
                                  const std::vector<DeviceIndex>& offered) const {
  if (request.reuse_key == 0) return {};
  const auto is_offered = [&](DeviceIndex device) {
    return std::ranges::count(offered, device) > 0;
  };
  for (const AllocationId id : node_.preemptible()) {
    const Allocation& holder = node_.at(id);
    if (holder.warm_until && !holder.is_revoked && holder.reuse_key == request.reuse_key &&
        holder.slot.memory == request.memory && holder.uses_mps == request.uses_mps &&
        std::ranges::all_of(holder.slot.devices, is_offered) &&
        !node_.grants().are_asked_for(holder.slot.devices))
      return id;
  }
  return {};
}

void NodeRound::avoid_bad_records(const Candidate& candidate,
                                  std::vector<DeviceIndex>& offered) const {
  const auto is_bad = [&](DeviceIndex device) {
    return has_bad_record(node_.device(device), candidate, context_.now);
  };
  if (std::ranges::none_of(offered, is_bad)) return;
  std::vector<DeviceIndex> good = offered;
  std::erase_if(good, is_bad);
  const auto is_free = [&](DeviceIndex device) {
    return node_.booking(device).fits_now(candidate.request.memory) &&
           std::ranges::count(node_.grants().news().held_by_others, device) == 0;
  };
  if (std::cmp_greater_equal(std::ranges::count_if(good, is_free), candidate.request.devices) ||
      find_warm(candidate.request, good) != AllocationId{})
    offered = std::move(good);
}

bool NodeRound::secure_host(const Candidate& candidate) {
  const Resources& needs = candidate.request.host;
  const Resources room = reservations_.host_room();
  if (needs.fits_within(room)) return true;
  reservations_.note_shortfall(needs);
  reservations_.reserve_host(needs);
  preempt_on_host(node_, candidate, room, context_);
  return false;
}

std::optional<NodeRound::Choice> NodeRound::choose_without_device(const Candidate& candidate) {
  const std::uint32_t depth = candidate.request.depth;
  if (!node_.has_place_without_device(depth)) {
    if (may_start(candidate.request)) preempt_place_without_device(node_, candidate, context_);
    reservations_.reserve_host(candidate.request.host);
  } else if (!may_start(candidate.request) || secure_host(candidate)) {
    return Choice{.is_ready = true};
  }
  reservations_.reserve_place_without_device(depth);
  return std::nullopt;
}

std::optional<NodeRound::Choice> NodeRound::choose(const Candidate& candidate,
                                                   std::vector<DeviceIndex> offered) {
  const ResourceRequest& request = candidate.request;
  avoid_bad_records(candidate, offered);
  if (const AllocationId warm = find_warm(request, offered); warm != AllocationId{})
    return Choice{.devices = node_.at(warm).slot.devices, .is_ready = true, .reused = warm};
  if (request.devices == 0) return choose_without_device(candidate);
  if (!secure_host(candidate)) return std::nullopt;
  if (request.learns_memory) {
    std::vector<DeviceIndex> open = open_among(offered, candidate);
    if (open.size() < request.devices)
      return Choice{.devices = soonest_free(node_, request, std::move(offered), context_.policy)};
    offered = std::move(open);
  }

  Choice choice;
  if (needs_grant(node_, request, offered)) {
    choice.grant = secure_grant(node_, candidate, offered);
    if (choice.grant == nullptr) {
      asked_from_[candidate.line] = candidate.asked_claim;
      reservations_.reserve_host(request.host);
      return std::nullopt;
    }
    offered = choice.grant->devices;
  }
  const auto lacks_room = [&](DeviceIndex device) {
    return !node_.booking(device).fits_now(request.memory);
  };
  if (offered.size() - std::ranges::count_if(offered, lacks_room) < request.devices) {
    choice.devices = preempt_on_devices(node_, candidate, offered, context_);
    // They can all leave at the same time.
    clear_of_guests(node_, choice.devices, request.memory, context_);
    if (choice.devices.empty())
      choice.devices = soonest_free(node_, request, std::move(offered), context_.policy);
    return choice;
  }
  std::erase_if(offered, lacks_room);
  choice.devices = best_devices(node_, candidate, std::move(offered), waiting_, context_.policy);
  choice.is_ready = clear_of_guests(node_, choice.devices, request.memory, context_);
  return choice;
}

bool NodeRound::may_start(const ResourceRequest& request) const {
  return context_.may_start && node_.hold(Node::Hold::shortage).empty() &&
         (request.devices == 0 || node_.hold(Node::Hold::stale_usage).empty());
}

bool NodeRound::place(Candidate candidate) {
  if (candidate.request.is_elastic) {
    std::vector<DeviceIndex> offered = filter(candidate);
    place_elastic(candidate, std::move(offered));
    return false;
  }
  Plan planned = plan(std::move(candidate));
  if (!planned.is_ready) {
    reserve(planned);
    return false;
  }
  allocate(std::move(planned));
  return true;
}

NodeRound::Plan NodeRound::plan(Candidate candidate) {
  std::vector<DeviceIndex> offered = filter(candidate);
  std::optional<Choice> choice = choose(candidate, std::move(offered));
  const bool is_ready = choice && choice->is_ready && may_start(candidate.request);
  return {std::move(candidate), std::move(choice), is_ready};
}

void NodeRound::reserve(const Plan& plan) {
  if (!plan.choice) return;
  const ResourceRequest& request = plan.candidate.request;
  reservations_.reserve_host(request.host);
  reservations_.reserve_devices(request, plan.choice->devices);
  if (request.devices == 0) reservations_.reserve_place_without_device(request.depth);
}

void NodeRound::place_elastic(const Candidate& candidate, std::vector<DeviceIndex> offered) {
  const ResourceRequest& request = candidate.request;
  reservations_.reserve_devices(request, offered);
  const auto shared = std::ranges::stable_partition(
      offered, [&](DeviceIndex device) { return !node_.grants().shared()[device]; });
  std::vector<DeviceIndex> devices =
      secure_elastic_grants(node_, candidate, {shared.begin(), shared.end()});
  offered.erase(shared.begin(), shared.end());
  std::ranges::copy(offered, std::back_inserter(devices));
  std::erase_if(devices, [&](DeviceIndex device) {
    return !node_.booking(device).fits_guest(request.memory);
  });
  if (devices.size() < request.devices) {
    preempt_on_devices(node_, candidate, offered, context_);
    return;
  }
  for (const DeviceIndex device : devices) {
    const AllocationId id = node_.guest_id(device);
    if (node_.find(id) == nullptr) {
      // It gives way until its owner has work for it that must not be interrupted.
      node_.add(allocation_for(id, candidate.rank, request, {node_.id(), {device}}, context_.now))
          .preemption = Preemption::by_rank;
    }
    if (GrantBook::Grant* grant = node_.grants().for_guest_on(device)) grant->holder = id;
  }
}

void NodeRound::allocate(Plan plan) {
  const Candidate& candidate = plan.candidate;
  Choice& choice = *plan.choice;
  const ResourceRequest& request = candidate.request;
  Slot slot{.node = node_.id(),
            .devices = std::move(choice.devices),
            .memory = request.memory,
            .host = request.host};
  GrantBook::Grant* grant = choice.grant;
  if (choice.reused != AllocationId{}) {
    slot.cpus = node_.remove(choice.reused).slot.cpus;
    grant = node_.grants().held_by(choice.reused);
  } else {
    slot.cpus = node_.host().choose_cpus(request.host[Resource::cores], slot.devices);
  }
  // A job that comes back from suspension adds what it has kept.
  std::optional<Allocation> kept;
  if (node_.find(candidate.owner) != nullptr) kept = node_.remove(candidate.owner);
  if (kept) slot.host += kept->slot.host;
  if (grant != nullptr) {
    grant->holder = candidate.owner;
    grant->is_fresh = false;
  }
  Allocation& added =
      node_.add(allocation_for(candidate.owner, candidate.rank, request, slot, context_.now));
  if (kept) added.packed_family = kept->packed_family;
  context_.decisions.emplace_back(Allocate{candidate.owner, std::move(slot), choice.reused,
                                           grant != nullptr ? grant->grant : GrantId{}});
}

}  // namespace gpuherd
