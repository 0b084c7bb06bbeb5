#include "gpuherd/scheduler/arbitration.hpp"

#include <utility>

#include "gpuherd/scheduler/preemption.hpp"

namespace gpuherd {
namespace {

// True if the device is of no use for a reason that the arbiter cannot know of.
bool is_kept_from(const Node& node, DeviceIndex device, Claim claim) {
  if (!node.grants().shared()[device]) return true;
  const DeviceState& state = node.device(device);
  if (state.booking.fits_now(claim)) return false;
  const auto lacks_grant = [&](AllocationId holder) {
    return node.grants().held_by(holder) == nullptr;
  };
  return (claim && state.booking.jobs() >= node.spec().jobs_per_device) ||
         std::ranges::any_of(state.holders, lacks_grant);
}

// How many requests at the head of its line one GrantRequest can stand for.
std::uint32_t count_alike(const Node& node, const Candidate& first) {
  const auto any_size = [](const WaitingLine::Size& /*size*/) { return true; };
  const auto is_suspended = [&](AllocationId owner) {
    return node.grants().held_by(owner) != nullptr;
  };
  if (first.request.host.any() || is_suspended(first.owner)) return 1;
  std::uint32_t count = 1;
  for (Rank rank = first.rank; count < node.device_count(); ++count) {
    const std::optional<WaitingLine::Entry> next = first.line->entries.first(rank, any_size);
    if (!next || next->rank.priority != rank.priority || next->size.claim != first.asked_claim ||
        is_suspended(next->owner))
      break;
    rank = next->rank;
  }
  return count;
}

// The arbiter has one of a user's holders leave only for a higher priority, where here the earlier
// rank is enough.
void note_outranked_guests(Node& node, const std::vector<DeviceIndex>& devices, Rank rank) {
  for (const DeviceIndex device : devices) {
    GrantBook::Grant* grant = node.grants().for_guest_on(device);
    const Allocation* guest = node.device(device).guest;
    if (grant != nullptr && guest != nullptr && rank < guest->rank) grant->is_outranked = true;
  }
}

}  // namespace

bool needs_grant(const Node& node, const ResourceRequest& request,
                 std::vector<DeviceIndex>& offered) {
  const auto is_shared = [&](DeviceIndex device) { return node.grants().shared()[device]; };
  const auto is_free = [&](DeviceIndex device) {
    return !is_shared(device) && node.booking(device).fits_now(request.memory);
  };
  const std::int64_t shared = std::ranges::count_if(offered, is_shared);
  if (shared == 0) return false;
  const std::int64_t count = request.devices;
  if (std::ssize(offered) - shared < count ||
      (shared >= count && std::ranges::count_if(offered, is_free) < count))
    return true;
  std::erase_if(offered, is_shared);
  return false;
}

GrantBook::Grant* secure_grant(Node& node, const Candidate& candidate,
                               std::vector<DeviceIndex> offered) {
  const ResourceRequest& request = candidate.request;
  GrantBook& grants = node.grants();
  std::erase_if(offered,
                [&](DeviceIndex device) { return is_kept_from(node, device, request.memory); });
  const GrantBook::Grant* own = grants.held_by(candidate.owner);
  GrantRequest asked{
      .devices = std::move(offered),
      .in_order_of_preference = candidate.line->matches.at(node.id()).in_order_of_preference,
      .gpus = request.devices,
      .memory = request.memory,
      .priority = candidate.rank.priority,
      .gives_way = request.preemption != Preemption::never || request.reuse_key != 0,
      .suspended = own != nullptr ? own->grant : GrantId{}};
  if (GrantBook::Grant* spare = grants.find_spare(asked)) {
    spare->is_needed = true;
    return spare;
  }
  if (asked.devices.size() < asked.gpus) return nullptr;
  note_outranked_guests(node, asked.devices, candidate.rank);
  asked.count = count_alike(node, candidate);
  grants.ask_for(std::move(asked));
  return nullptr;
}

std::vector<DeviceIndex> secure_elastic_grants(Node& node, const Candidate& candidate,
                                               const std::vector<DeviceIndex>& offered) {
  const ResourceRequest& request = candidate.request;
  GrantRequest asked{.gpus = request.devices,
                     .memory = request.memory,
                     .priority = candidate.rank.priority,
                     .gives_way = request.preemption != Preemption::never,
                     .is_elastic = true};
  std::vector<DeviceIndex> granted;
  for (const DeviceIndex device : offered) {
    const GrantBook::Grant* grant = node.grants().for_guest_on(device);
    const bool is_enough = grant != nullptr && grant->covers(request.memory);
    if (is_enough && grant->demand != GrantBook::Demand::leave) granted.push_back(device);
    asked.devices.push_back(device);
  }
  if (granted.size() >= request.devices) {
    asked.gpus = 0;
    std::erase_if(asked.devices,
                  [&](DeviceIndex device) { return std::ranges::count(granted, device) > 0; });
  } else {
    granted.clear();
    note_outranked_guests(node, asked.devices, candidate.rank);
  }
  if (asked.devices.size() >= std::max(asked.gpus, 1U)) node.grants().ask_for(std::move(asked));
  return granted;
}

void heed_arbiter(Node& node, const DecisionContext& context) {
  constexpr Seconds kTimeToEndCall{2};
  const GrantBook& grants = node.grants();
  if (grants.shared().none()) return;
  for (const auto& entry : node.allocations()) {
    Allocation& holder = node.at(entry.first);
    if (holder.is_suspended) continue;
    const GrantBook::Grant* grant = grants.held_by(holder.id);
    const bool is_asked = grant != nullptr && grant->demand == GrantBook::Demand::leave;
    if (is_asked && holder.preemption != Preemption::by_priority && !holder.is_guest &&
        !holder.expected_to_leave_by)
      holder.expected_to_leave_by = context.now + kTimeToEndCall;
    // It is older than the arbiter, or was the guest of a job that has ended.
    const bool lacks_grant =
        grant == nullptr && (holder.is_idle || holder.is_guest) && !holder.slot.devices.empty() &&
        grants.shared()[holder.slot.devices[0]] && node.find(holder.host_of_guest) == nullptr;
    if ((is_asked || holder.expected_to_leave_by || lacks_grant) &&
        holder.gives_way_at(context.now))
      revoke(holder, context.decisions);
  }
}

namespace {

GrantUse use_of(const Node& node, const GrantBook::Grant& grant, Time now) {
  GrantUse use{.grant = grant.grant, .is_suspended = grant.is_suspended, .memory = grant.memory};
  const Allocation* holder = node.find(grant.holder);
  if (holder == nullptr || holder->is_suspended) return use;
  use.priority = holder->rank.priority;
  if (grant.is_outranked && use.priority > INT32_MIN) --use.priority;
  // If a call takes long to end, the arbiter is to ask another holder.
  const bool is_slow_to_leave = holder->expected_to_leave_by.value_or(Time::max()) <= now;
  const bool leaves_after_its_call =
      holder->reuse_key != 0 && holder->preemption == Preemption::never;
  use.gives_way = !is_slow_to_leave && (holder->gives_way_at(now) || leaves_after_its_call);
  use.is_idle = holder->is_idle;
  use.load_percent = holder->load_percent;
  use.has_started_over = holder->has_started_over;
  return use;
}

}  // namespace

QueueState state_for_arbiter(const Node& node, const std::set<AllocationId>& waiters, Time now) {
  QueueState state{.requests = node.grants().requests()};
  for (const auto& [id, grant] : node.grants().all())
    state.uses.emplace_back(use_of(node, grant, now)).awaits_jobs = waiters.contains(grant.holder);
  return state;
}

}  // namespace gpuherd
