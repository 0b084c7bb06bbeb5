#include "gpuherd/scheduler/grant_book.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

auto* find_if_any(auto& grants, const auto& test) {
  const auto found =
      std::ranges::find_if(grants, [&](const auto& entry) { return test(entry.second); });
  return found != grants.end() ? &found->second : nullptr;
}

}  // namespace

void GrantBook::update(const Arbitration& arbitration) {
  shared_ = arbitration.shared;
  news_ = arbitration.news;
  is_up_ = arbitration.is_up;
  paused_ = is_up_ ? DeviceSet() : shared_;
  for (const DeviceIndex device : news_.paused) paused_.set(device);
  if (shared_.none()) grants_.clear();
  for (const Granted& granted : arbitration.granted) {
    Grant& grant = grants_[granted.grant];
    // A guest's new grant takes the place of its smaller one.
    if (const Grant* smaller = granted.is_elastic ? for_guest_on(granted.devices.at(0)) : nullptr) {
      grant.holder = smaller->holder;
      grants_.erase(GrantId(smaller->grant));
    }
    grant = {granted, grant.holder};
    grant.is_fresh = !granted.is_elastic;
  }
  for (const auto& [id, demand] : news_.grants) {
    if (demand == Demand::unknown) grants_.erase(id);
    if (const auto grant = grants_.find(id); grant != grants_.end()) grant->second.demand = demand;
  }
}

void GrantBook::inherit(GrantId grant, AllocationId holder) {
  if (shared_.any()) grants_[grant] = {{grant}, holder, Demand::none, false, true};
}

std::string GrantBook::why_waiting(const ResourceRequest& request,
                                   std::vector<DeviceIndex> devices) const {
  if (!is_up_) return news_.reason;
  std::erase_if(devices, [&](DeviceIndex device) { return !shared_[device] || paused_[device]; });
  for (const auto& [asked, why] : news_.waiting) {
    if (asked.is_elastic != request.is_elastic) continue;
    if (request.is_elastic) return why;
    if (asked.gpus == request.devices && asked.devices == devices &&
        (request.learns_memory || asked.memory == request.memory))
      return why;
  }
  return "";
}

GrantBook::Grant* GrantBook::held_by(AllocationId holder) {
  return find_if_any(grants_, [&](const Grant& grant) { return grant.holder == holder; });
}

const GrantBook::Grant* GrantBook::held_by(AllocationId holder) const {
  return find_if_any(grants_, [&](const Grant& grant) { return grant.holder == holder; });
}

GrantBook::Grant* GrantBook::for_guest_on(DeviceIndex device) {
  return find_if_any(
      grants_, [&](const Grant& grant) { return grant.is_elastic && grant.devices[0] == device; });
}

GrantBook::Grant* GrantBook::find_spare(const GrantRequest& request) {
  const auto will_do = [&](DeviceIndex device) {
    return std::ranges::count(request.devices, device) > 0;
  };
  return find_if_any(grants_, [&](const Grant& grant) {
    if (grant.is_needed || grant.is_elastic) return false;
    if (request.suspended != GrantId{}) return grant.grant == request.suspended && grant.is_fresh;
    return grant.holder == AllocationId{} && grant.memory == request.memory &&
           grant.devices.size() == request.gpus && std::ranges::all_of(grant.devices, will_do) &&
           (grant.is_fresh || (grant.demand == Demand::none && !are_asked_for(grant.devices)));
  });
}

void GrantBook::on_released(AllocationId holder) {
  Grant* grant = held_by(holder);
  if (grant == nullptr) return;
  grant->holder = {};
  if (grant->is_inherited || grant->is_suspended || grant->is_elastic)
    grants_.erase(GrantId(grant->grant));
}

void GrantBook::ask_for(GrantRequest request) {
  if (requests_.size() == kMaxGrantRequests) return;
  // An elastic request that gives way need not wait while an earlier one gathers its devices.
  const auto is_passed = [&](const GrantRequest& earlier) {
    return request.is_elastic && request.gives_way && earlier.is_elastic && !earlier.gives_way;
  };
  requests_.insert(std::ranges::find_if(requests_, is_passed), std::move(request));
}

bool GrantBook::are_asked_for(const std::vector<DeviceIndex>& devices) const {
  return std::ranges::any_of(requests_, [&](const GrantRequest& request) {
    return std::ranges::find_first_of(request.devices, devices) != request.devices.end();
  });
}

void GrantBook::begin_decision() {
  requests_.clear();
  for (auto& [id, grant] : grants_) grant.is_needed = grant.is_outranked = false;
}

void GrantBook::end_decision() {
  std::erase_if(grants_, [](const auto& entry) {
    return !entry.second.is_needed && entry.second.holder == AllocationId{};
  });
  for (auto& [id, grant] : grants_) {
    // Its job was to come back from suspension, and no longer wants to.
    if (!grant.is_fresh || grant.is_needed) continue;
    grant.is_fresh = false;
    grant.is_suspended = true;
  }
}

}  // namespace gpuherd
