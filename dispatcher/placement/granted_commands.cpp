// CommandScheduler under an arbiter, which chooses the devices: a command starts on a grant, or
// wishes for one.

#include <algorithm>

#include "gpuherd/dispatcher/placement/command_scheduler.hpp"

namespace gpuherd {

bool CommandScheduler::needs_grant(const Waiting& next, std::vector<DeviceIndex>& offered) const {
  const auto is_shared = [&](DeviceIndex device) { return grants_.shared()[device]; };
  const auto is_free = [&](DeviceIndex device) {
    return !is_shared(device) && bookings_[device].fits_now(next.request.memory);
  };
  const std::int64_t shared = std::ranges::count_if(offered, is_shared);
  if (shared == 0) return false;
  const std::int64_t gpus = next.request.gpus;
  if (std::ssize(offered) - shared < gpus ||
      (shared >= gpus && std::ranges::count_if(offered, is_free) < gpus))
    return true;
  std::erase_if(offered, is_shared);
  return false;
}

// By what the arbiter cannot know of.
bool CommandScheduler::is_kept_from(DeviceIndex device, std::optional<std::uint64_t> memory) const {
  if (!grants_.shared()[device]) return true;
  if (bookings_[device].fits_now(memory)) return false;
  return (memory && bookings_[device].jobs() >= limits_.jobs_per_device) ||
         std::ranges::any_of(holders_on_[device],
                             [&](WorkId holder) { return grants_.held_by(holder) == nullptr; });
}

std::uint32_t CommandScheduler::count_alike(const Waiting& first) const {
  if (first.request.host.any() || grants_.held_by(first.job) != nullptr) return 1;
  std::uint32_t count = 1;
  for (Rank rank = first.rank; count < devices_.size(); ++count) {
    const auto next = first.line->first(rank, [](const WaitingLine::Size&) { return true; });
    if (!next || next->rank.priority != rank.priority || next->size.claim != first.claim ||
        grants_.held_by(next->job) != nullptr)
      break;
    rank = next->rank;
  }
  return count;
}

GrantBook::Grant* CommandScheduler::secure_grant(Round& round, const Waiting& next,
                                                 std::vector<DeviceIndex> offered,
                                                 KernelAccess& access) {
  const CommandRequest& request = next.request;
  std::erase_if(offered, [&](DeviceIndex device) { return is_kept_from(device, request.memory); });
  const GrantBook::Grant* own = grants_.held_by(next.job);
  Wish wish{.devices = std::move(offered),
            .in_order_of_preference = request.in_order_of_preference,
            .gpus = request.gpus,
            .memory = request.memory,
            .priority = next.rank.priority,
            .gives_way = request.gives_way || request.preemptible || request.process != 0,
            .suspended = own != nullptr ? own->grant : GrantId{}};
  if (GrantBook::Grant* spare = grants_.find_spare(wish)) {
    spare->is_needed = true;
    return spare;
  }
  round.wished_from[next.line] = next.claim;
  if (wish.devices.size() < wish.gpus) return nullptr;
  if (request.host.any() && round.may_claim(request.host))
    round.host_claims[next.rank] = request.host;
  // Later kernel jobs must not keep our own workers on the devices that it waits for.
  std::uint32_t claimed = 0;
  for (const DeviceIndex device : wish.devices) {
    if (grants_.of_worker(device) != nullptr && claimed++ < wish.gpus)
      access.claims.emplace_back(device, next.rank);
  }
  wish.count = count_alike(next);
  grants_.add(std::move(wish));
  return nullptr;
}

void CommandScheduler::heed_arbiter(Time now) {
  constexpr Seconds kTimeToEndCall{2};
  if (grants_.shared().none()) return;
  for (auto& [holder, holding] : holdings_) {
    const GrantBook::Grant* grant = grants_.held_by(holder);
    const bool is_asked = grant != nullptr && grant->demand == GrantBook::Demand::leave;
    if (is_asked && !holding.preemptible && !holding.expected_to_leave_by)
      holding.expected_to_leave_by = now + kTimeToEndCall;
    holding.is_slow_to_leave = holding.expected_to_leave_by.value_or(Time::max()) <= now;
    // It is older than the arbiter, which knows nothing of it.
    const bool lacks_grant = grant == nullptr && holding.is_idle && !holding.devices.empty() &&
                             grants_.shared()[holding.devices[0]];
    if ((is_asked || holding.expected_to_leave_by || lacks_grant) && giving_way_.contains(holder))
      ask_to_leave(holder);
  }
}

GrantUse CommandScheduler::use_of(WorkId holder) const {
  const auto found = holdings_.find(holder);
  if (found == holdings_.end()) return {};
  const Holding& holding = found->second;
  return {
      .priority = holding.rank.priority,
      .gives_way = !holding.is_slow_to_leave &&
                   (giving_way_.contains(holder) || (holding.process != 0 && !holding.preemptible)),
      .is_idle = holding.is_idle};
}

}  // namespace gpuherd
