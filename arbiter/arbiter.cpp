
#include "gpuherd/arbiter/arbiter.hpp"

#include <algorithm>

#include "gpuherd/agent/devices/usage.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {

namespace {

constexpr std::uint32_t kMostGrantsPerDevice = 64;

}  // namespace

Arbiter::Arbiter(std::vector<Device> devices, const ArbiterSettings& settings,
                 FairShares::Directory directory, const Memory& memory)
    : state_{.node = std::make_shared<NodeSpec>(
                 NodeSpec{.devices = std::move(devices), .jobs_per_device = kMostGrantsPerDevice}),
             .settings = settings,
             .shares = FairShares(settings.half_life, std::move(directory)),
             .now = memory.charged_until,
             .pauses = memory.pauses} {
  for (const HeldGrant& grant : memory.grants) {
    state_.grants[grant.grant] = grant;
    state_.last_grant = std::max(state_.last_grant, grant.grant);
  }
  for (const auto& [uid, use] : memory.recent_use) state_.shares.user(uid).recent_use = use;
}

void Arbiter::advance(Time now) {
  const Seconds time = now - std::exchange(state_.now, now);
  // A grant's id is never used again, whatever has been forgotten.
  state_.last_grant.value =
      std::max(state_.last_grant.value, static_cast<std::uint64_t>(now.count() * 1e6));
  if (time <= Seconds()) return;
  state_.shares.forget_for(time);
  for (const ChargedPart& part : state_.parts())
    state_.shares.charge(part.uid, *part.name, part.devices, time);
  for (const auto& [uid, devices] : state_.gathered) state_.shares.charge_later(uid, devices, time);
}

void Arbiter::set_clock(Time now) {
  // Two clocks that are read one after the other never quite agree.
  const Seconds step = now - state_.now;
  if (std::chrono::abs(step) < Seconds(0.1)) return;
  state_.now = now;
  clock_steps_ += step;
  for (auto& [id, grant] : state_.grants) {
    grant.since += step;
    state_.changed.insert(id);
  }
  for (std::vector<Outsider>& on_device : state_.outsiders) {
    for (Outsider& outsider : on_device) outsider.since += step;
  }
}

void Arbiter::leave(ClientId client) {
  state_.clients.erase(client);
  for (auto& [id, grant] : state_.grants) {
    if (grant.client != client) continue;
    grant.client = {};
    grant.use = {.name = grant.use.name, .is_suspended = grant.use.is_suspended};
    grant.is_asked_to_leave = false;
  }
}

void Arbiter::check(GrantRequest& request) const {
  DeviceSet named;
  for (const DeviceIndex device : request.devices) {
    if (device >= state_.node->devices.size() || named[device])
      fail("a request names a wrong device");
    named.set(device);
  }
  if (request.gpus > request.devices.size() || (request.gpus == 0 && !request.is_elastic) ||
      request.count == 0 || request.memory > kMaxArrayBytes ||
      (request.is_elastic && request.suspended != GrantId{}))
    fail("a request makes no sense");
  const bool is_single = request.is_elastic || request.suspended != GrantId{};
  request.count = std::min(request.count,
                           static_cast<std::uint32_t>(is_single ? 1 : state_.node->devices.size()));
}

void Arbiter::update(ClientId id, QueueState state) {
  ArbiterClient& client = state_.clients.at(id);
  if (state.requests.size() > kMaxGrantRequests || state.uses.size() > kMaxGrantsPerUser ||
      std::ranges::any_of(
          state.uses, [](const GrantUse& use) { return use.name.size() > kMaxPublicNameBytes; }))
    fail("a queue's state is past the limits");
  for (GrantRequest& request : state.requests) check(request);
  if (state.grants_seen != client.grants_sent) return;

  for (const GrantUse& use : state.uses) {
    const auto found = state_.grants.find(use.grant);
    if (found == state_.grants.end() || found->second.uid != client.uid) continue;
    HeldGrant& grant = found->second;
    const GrantUse before = std::exchange(grant.use, use);
    grant.client = id;
    // Only a decision brings it back.
    grant.use.is_suspended = use.is_suspended || before.is_suspended;
    if (grant.use.is_suspended || !use.gives_way) grant.is_asked_to_leave = false;
    if (use.memory && *use.memory < grant.memory.value_or(UINT64_MAX)) {
      grant.memory = use.memory;
      state_.changed.insert(use.grant);
    }
    if (use.name != before.name || grant.use.is_suspended != before.is_suspended) {
      grant.since = state_.now;
      state_.changed.insert(use.grant);
    }
  }
  client.state = std::move(state);
}

void Arbiter::end_grant(GrantId grant) {
  state_.grants.erase(grant);
  state_.changed.insert(grant);
}

void Arbiter::suspend_again(GrantId grant) {
  state_.grants.at(grant).use.is_suspended = true;
  state_.changed.insert(grant);
}

void Arbiter::set_paused(DeviceIndex device, std::optional<std::string> reason) {
  state_.pauses.erase(device);
  if (reason) state_.pauses[device] = std::move(*reason);
}

// A user speaks only for their own programs.
std::vector<std::int32_t> Arbiter::pool_owners_among(
    const std::vector<GpuProcess>& processes) const {
  std::vector<std::int32_t> owners;
  for (const GpuProcess& process : processes) {
    for (const auto& [id, client] : state_.clients) {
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
  if (sample != nullptr && !sample->distances.empty()) state_.distances = sample->distances;
  const ClaimsByDevice latest = state_.claims();
  for (DeviceIndex device = 0; device < state_.node->devices.size(); ++device) {
    const std::vector<Outsider> before = std::exchange(state_.outsiders[device], {});
    state_.usage[device] = {};
    state_.excess_bytes[device].clear();
    if (sample == nullptr)
      state_.usage[device] = {.foreign_bytes = state_.memory_of(device),
                              .in_use = true,
                              .occupant = "nobody knows whom, as NVML has not answered yet"};
    if (sample == nullptr || !sample->devices[device]) continue;
    DeviceSample seen = *sample->devices[device];
    overlook_pool_owners(seen, pool_owners_among(seen.processes));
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
        account_for(device, state_.memory_of(device), seen, users, {}, state_.settings);
    state_.usage[device] = account.usage;
    for (const auto& [uid, bytes] : claimed) {
      const std::uint64_t used = account.bytes_by_keeper[static_cast<std::int32_t>(uid)];
      if (used > bytes) state_.excess_bytes[device][uid] = used - bytes;
    }
    for (GpuProcess& process : account.strangers) {
      const auto known = std::ranges::find(before, process.pid,
                                           [](const Outsider& old) { return old.process.pid; });
      state_.outsiders[device].push_back(
          {std::move(process), known != before.end() ? known->since : state_.now});
    }
  }
}

}  // namespace gpuherd
