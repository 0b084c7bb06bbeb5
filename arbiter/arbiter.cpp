// Arbiter: what it is told, and what each user is charged.

#include "gpuherd/arbiter/arbiter.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {

Arbiter::Arbiter(std::vector<DeviceSpec> devices, ArbiterSettings settings,
                 FairShares::Directory directory, const Memory& memory)
    : devices_(std::move(devices)),
      settings_(std::move(settings)),
      shares_(settings_.half_life, std::move(directory)),
      now_(memory.charged_until),
      pauses_(memory.pauses),
      sampled_claims_(devices_.size()),
      excess_bytes_(devices_.size()),
      usage_(devices_.size()),
      outsiders_(devices_.size()) {
  for (const Grant& grant : memory.grants) {
    grants_[grant.grant] = grant;
    last_grant_ = std::max(last_grant_, grant.grant);
  }
  for (const auto& [uid, use] : memory.recent_use) shares_.user(uid).recent_use = use;
  set_up_placement();
}

std::vector<Arbiter::Part> Arbiter::parts() const {
  std::vector<Part> parts;
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    const std::size_t first = parts.size();
    const std::uint64_t all = devices_[device].memory_bytes;
    double sum = 0;
    const auto add = [&](Part part, std::uint64_t bytes) {
      sum += part.devices = static_cast<double>(std::max(bytes, (all / 64) + 1));
      parts.push_back(part);
    };
    for (const auto& [id, grant] : grants_) {
      if (grant.use.is_suspended || std::ranges::count(grant.devices, device) == 0) continue;
      // What a user takes beyond the claims is charged to the first grant.
      const auto excess = excess_bytes_[device].find(grant.uid);
      const bool is_first =
          std::ranges::count(std::span(parts).subspan(first), grant.uid, &Part::uid) == 0;
      add({grant.uid, &grant.use.name, id},
          grant.memory.value_or(all) +
              (is_first && excess != excess_bytes_[device].end() ? excess->second : 0));
    }
    for (const Outsider& outsider : outsiders_[device])
      add({outsider.process.uid, &outsider.process.program}, outsider.process.bytes);
    for (Part& part : std::span(parts).subspan(first)) part.devices /= sum;
  }
  return parts;
}

void Arbiter::advance(Time now) {
  const Seconds time = now - std::exchange(now_, now);
  // A grant's id is never used again, whatever has been forgotten.
  last_grant_.value = std::max(last_grant_.value, static_cast<std::uint64_t>(now.count() * 1e6));
  if (time <= Seconds()) return;
  shares_.forget_for(time);
  for (const Part& part : parts()) shares_.charge(part.uid, *part.name, part.devices, time);
  for (const auto& [uid, devices] : gathered_) shares_.charge_later(uid, devices, time);
}

void Arbiter::set_clock(Time now) {
  // Two clocks that are read one after the other never quite agree.
  const Seconds step = now - now_;
  if (std::chrono::abs(step) < Seconds(0.1)) return;
  now_ = now;
  clock_steps_ += step;
  for (auto& [id, grant] : grants_) {
    grant.since += step;
    changed_.insert(id);
  }
  for (std::vector<Outsider>& on_device : outsiders_) {
    for (Outsider& outsider : on_device) outsider.since += step;
  }
}

void Arbiter::leave(ClientId client) {
  clients_.erase(client);
  for (auto& [id, grant] : grants_) {
    if (grant.client != client) continue;
    grant.client = {};
    grant.use = {.name = grant.use.name, .is_suspended = grant.use.is_suspended};
    grant.is_asked_to_leave = false;
  }
}

void Arbiter::check(Wish& wish) const {
  DeviceSet named;
  for (const DeviceIndex device : wish.devices) {
    if (device >= devices_.size() || named[device]) fail("a wish names a wrong device");
    named.set(device);
  }
  if (wish.gpus > wish.devices.size() || (wish.gpus == 0 && !wish.is_for_workers) ||
      wish.count == 0 || wish.memory > kMaxArrayBytes ||
      (wish.is_for_workers && wish.suspended != GrantId{}))
    fail("a wish makes no sense");
  const bool is_single = wish.is_for_workers || wish.suspended != GrantId{};
  wish.count = std::min(wish.count, static_cast<std::uint32_t>(is_single ? 1 : devices_.size()));
}

void Arbiter::update(ClientId id, QueueState state) {
  Client& client = clients_.at(id);
  if (state.wishes.size() > kMaxWishes || state.uses.size() > kMaxGrantsPerUser ||
      std::ranges::any_of(
          state.uses, [](const GrantUse& use) { return use.name.size() > kMaxPublicNameBytes; }))
    fail("a queue's state is past the limits");
  for (Wish& wish : state.wishes) check(wish);
  if (state.grants_seen != client.grants_sent) return;

  for (const GrantUse& use : state.uses) {
    const auto found = grants_.find(use.grant);
    if (found == grants_.end() || found->second.uid != client.uid) continue;
    Grant& grant = found->second;
    const GrantUse before = std::exchange(grant.use, use);
    grant.client = id;
    // Only a decision brings it back.
    grant.use.is_suspended = use.is_suspended || before.is_suspended;
    if (grant.use.is_suspended || !use.gives_way) grant.is_asked_to_leave = false;
    if (use.name != before.name || grant.use.is_suspended != before.is_suspended) {
      grant.since = now_;
      changed_.insert(use.grant);
    }
  }
  client.state = std::move(state);
}

void Arbiter::end_grant(GrantId grant) {
  grants_.erase(grant);
  changed_.insert(grant);
}

void Arbiter::suspend_again(GrantId grant) {
  grants_.at(grant).use.is_suspended = true;
  changed_.insert(grant);
}

void Arbiter::set_paused(DeviceIndex device, std::optional<std::string> reason) {
  reason ? void(pauses_[device] = std::move(*reason)) : void(pauses_.erase(device));
}

Arbiter::Claims Arbiter::claims() const {
  Claims claims(devices_.size());
  for (const auto& [id, grant] : grants_) {
    if (grant.use.is_suspended) continue;
    for (const DeviceIndex device : grant.devices)
      claims[device][grant.uid] += grant.memory.value_or(devices_[device].memory_bytes);
  }
  return claims;
}

// A user speaks only for their own programs.
std::vector<std::int32_t> Arbiter::pool_owners_among(
    const std::vector<GpuProcess>& processes) const {
  std::vector<std::int32_t> owners;
  for (const GpuProcess& process : processes) {
    for (const auto& [id, client] : clients_) {
      if (client.uid == process.uid &&
          std::ranges::count(client.state.pool_owners, process.pid) > 0)
        owners.push_back(process.pid);
    }
  }
  return owners;
}

// Whose job a process belongs to cannot be seen from here. So all that a user has on a device
// counts as one command, of which the uid stands for the keeper.
void Arbiter::end_sample(const Sample* sample) {
  if (sample != nullptr && !sample->distances.empty()) distances_ = sample->distances;
  const Claims latest = claims();
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    const std::vector<Outsider> before = std::exchange(outsiders_[device], {});
    usage_[device] = {};
    excess_bytes_[device].clear();
    if (sample == nullptr)
      usage_[device] = {.foreign_bytes = devices_[device].memory_bytes,
                        .in_use = true,
                        .occupant = "nobody knows whom, as NVML has not answered yet"};
    if (sample == nullptr || !sample->devices[device]) continue;
    DeviceSample seen = *sample->devices[device];
    excuse_pool_owners(seen, pool_owners_among(seen.processes));
    for (GpuProcess& process : seen.processes) {
      if (!process.lineage.empty())
        process.lineage.assign(1, static_cast<std::int32_t>(process.uid));
    }
    std::map<UserId, std::uint64_t> claimed = sampled_claims_[device];
    for (const auto& [uid, bytes] : latest[device]) claimed[uid] = std::max(claimed[uid], bytes);
    std::vector<RunningCommand> users;
    users.reserve(claimed.size());
    for (const auto& [uid, bytes] : claimed)
      users.push_back({{}, static_cast<std::int32_t>(uid), {device}, bytes});

    Account account =
        account_for(device, devices_[device].memory_bytes, seen, users, {}, settings_);
    usage_[device] = account.usage;
    for (const auto& [uid, bytes] : claimed) {
      const std::uint64_t used = account.bytes_by_keeper[static_cast<std::int32_t>(uid)];
      if (used > bytes) excess_bytes_[device][uid] = used - bytes;
    }
    for (GpuProcess& process : account.strangers) {
      const auto known = std::ranges::find(before, process.pid,
                                           [](const Outsider& old) { return old.process.pid; });
      outsiders_[device].push_back(
          {std::move(process), known != before.end() ? known->since : now_});
    }
  }
}

DeviceSet Arbiter::devices_held(const std::function<bool(const Grant&)>& counts) const {
  DeviceSet held;
  for (const auto& [id, grant] : grants_) {
    if (grant.use.is_suspended || !counts(grant)) continue;
    for (const DeviceIndex device : grant.devices) held.set(device);
  }
  return held;
}

DeviceSet Arbiter::devices_of(UserId uid) const {
  return devices_held([&](const Grant& grant) { return grant.uid == uid; });
}

bool Arbiter::may_have_more_grants(UserId uid) const {
  const auto is_theirs = [&](const auto& entry) { return entry.second.uid == uid; };
  return std::cmp_less(std::ranges::count_if(grants_, is_theirs), kMaxGrantsPerUser);
}

bool Arbiter::has_wishes() const {
  return std::ranges::any_of(clients_,
                             [](const auto& entry) { return !entry.second.state.wishes.empty(); });
}

}  // namespace gpuherd
