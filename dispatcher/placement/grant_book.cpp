#include "gpuherd/dispatcher/placement/grant_book.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

auto* find_if_any(auto& grants, const auto& test) {
  const auto found =
      std::ranges::find_if(grants, [&](const auto& entry) { return test(entry.second); });
  return found != grants.end() ? &found->second : nullptr;
}

}  // namespace

void GrantBook::update(const Arbitration& news) {
  shared_ = news.shared;
  standing_ = news.standing;
  is_up_ = news.is_up;
  paused_ = is_up_ ? DeviceSet() : shared_;
  for (const DeviceIndex device : standing_.paused) paused_.set(device);
  if (shared_.none()) grants_.clear();
  for (const Granted& granted : news.granted) {
    const Grant* smaller = granted.is_for_worker ? of_worker(granted.devices.at(0)) : nullptr;
    if (smaller != nullptr) give_back(smaller->grant);
    Grant& grant = grants_[granted.grant];
    grant = {granted, grant.holder};
  }
  for (const auto& [id, demand] : standing_.grants) {
    if (demand == Demand::unknown) grants_.erase(id);
    if (const auto grant = grants_.find(id); grant != grants_.end()) grant->second.demand = demand;
  }
}

void GrantBook::inherit(GrantId grant, WorkId holder) {
  if (shared_.any()) grants_[grant] = {{grant}, holder, Demand::none, false, true};
}

std::string GrantBook::why_waiting(const CommandRequest* command) const {
  if (!is_up_) return standing_.reason;
  for (const auto& [wish, why] : standing_.wishes) {
    if (wish.is_for_workers != (command == nullptr)) continue;
    if (command == nullptr) return why;
    std::vector<DeviceIndex> usable = command->devices;
    std::erase_if(usable, [&](DeviceIndex device) { return !shared_[device] || paused_[device]; });
    if (wish.gpus == command->gpus && wish.devices == usable &&
        (command->learns_as != 0 || wish.memory == command->memory))
      return why;
  }
  return "";
}

GrantBook::Grant* GrantBook::held_by(WorkId holder) {
  return find_if_any(grants_, [&](const Grant& grant) { return grant.holder == holder; });
}

GrantBook::Grant* GrantBook::of_worker(DeviceIndex device) {
  return find_if_any(grants_, [&](const Grant& grant) {
    return grant.is_for_worker && grant.devices[0] == device;
  });
}

GrantBook::Grant* GrantBook::find_spare(const Wish& wish) {
  const auto is_wished = [&](DeviceIndex device) {
    return std::ranges::count(wish.devices, device) > 0;
  };
  return find_if_any(grants_, [&](const Grant& grant) {
    if (grant.is_needed || grant.is_for_worker) return false;
    if (wish.suspended != GrantId{}) return grant.grant == wish.suspended && grant.is_fresh;
    return grant.holder == WorkId{} && grant.memory == wish.memory &&
           grant.devices.size() == wish.gpus && std::ranges::all_of(grant.devices, is_wished) &&
           (grant.is_fresh || (grant.demand == Demand::none && !are_wished_for(grant.devices)));
  });
}

void GrantBook::on_released(WorkId holder) {
  Grant* grant = held_by(holder);
  if (grant == nullptr) return;
  grant->holder = {};
  if (grant->is_inherited || grant->is_suspended) give_back(grant->grant);
}

void GrantBook::add(Wish wish) {
  if (wishes_.size() < kMaxWishes) wishes_.push_back(std::move(wish));
}

bool GrantBook::are_wished_for(const std::vector<DeviceIndex>& devices) const {
  return std::ranges::any_of(wishes_, [&](const Wish& wish) {
    return std::ranges::find_first_of(wish.devices, devices) != wish.devices.end();
  });
}

void GrantBook::open() {
  wishes_.clear();
  for (auto& [id, grant] : grants_) grant.is_needed = false;
}

void GrantBook::close() {
  std::erase_if(grants_, [](const auto& entry) {
    const Grant& grant = entry.second;
    return !grant.is_needed && !grant.is_for_worker && grant.holder == WorkId{};
  });
  // Its job was to come back, and no longer wants to.
  for (auto& [id, grant] : grants_) {
    if (grant.is_fresh && !grant.is_needed && !grant.is_for_worker)
      std::tie(grant.is_fresh, grant.is_suspended) = std::pair(false, true);
  }
}

}  // namespace gpuherd
