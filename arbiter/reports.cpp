#include "gpuherd/arbiter/reports.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/scheduler/explain.hpp"

namespace gpuherd {
namespace {

std::int64_t in_microseconds(Time time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time).count();
}

GrantNews::Demand demand_for(const ArbiterState& state, const HeldGrant& grant) {
  using Demand = GrantNews::Demand;
  if (grant.is_asked_to_leave) return Demand::leave;
  const auto needs_decision = [&](DeviceIndex device) {
    const DeviceUsage& usage = state.usage[device];
    const bool is_crowded =
        grant.memory ? usage.foreign_bytes + usage.excess_bytes > state.settings.desktop_memory
                     : false;
    return usage.in_use || is_crowded || state.is_requested(device, grant.client);
  };
  // Under a cap, it may keep another queue of its user from any device.
  const auto is_other_queue_waiting = [&](const auto& client) {
    return client.first != grant.client && client.second.uid == grant.uid &&
           !client.second.state.requests.empty();
  };
  return std::ranges::any_of(grant.devices, needs_decision) ||
                 std::ranges::any_of(state.clients, is_other_queue_waiting)
             ? Demand::contended
             : Demand::none;
}

std::string why_paused(const ArbiterState& state) {
  if (state.pauses.empty()) return "";
  const auto& [device, reason] = *state.pauses.begin();
  const std::string subject = state.pauses.size() == 1
                                  ? state.node->devices[device].id + " is"
                                  : counted(state.pauses.size(), "device") + " are";
  return subject + " paused for all users" + (reason.empty() ? "" : ": " + reason);
}

std::string why_waiting(ArbiterState& state, const Scheduler& scheduler, UserId uid,
                        const GrantRequest& request) {
  const std::uint32_t cap = state.settings.max_gpus_per_user;
  if (request.gpus > cap)
    return fmt::format("needs {}, and \"max_gpus_per_user\" is {}", counted(request.gpus, "device"),
                       cap);
  if (const std::size_t held = state.devices_of(uid).count();
      held + request.gpus > cap && cap < state.node->devices.size())
    return fmt::format("its user has {}, and \"max_gpus_per_user\" is {}", counted(held, "device"),
                       cap);
  if (!state.may_have_more_grants(uid))
    return fmt::format("its user has {} jobs on devices or suspended, which is the limit",
                       kMaxGrantsPerUser);
  std::set<std::string> holders;
  for (const auto& [id, grant] : state.grants) {
    if (!grant.use.is_suspended && grant.uid != uid &&
        std::ranges::find_first_of(grant.devices, request.devices) != grant.devices.end())
      holders.insert(state.shares.user(grant.uid).name);
  }
  const std::string obstacle = explain_devices(
      scheduler.node(kLocalNode), {.devices = request.gpus}, request.devices, request.memory);
  const std::string why = obstacle.empty() ? "waits for its turn" : obstacle;
  return holders.empty()
             ? why
             : fmt::format("{}; shared with {}", why, join({holders.begin(), holders.end()}, ", "));
}

}  // namespace

ArbiterNews news_for(ArbiterState& state, const Scheduler& scheduler, ClientId id) {
  const ArbiterClient& client = state.clients.at(id);
  ArbiterNews news{.reason = why_paused(state), .enforces_memory = state.settings.enforce_memory};
  for (const GrantRequest& request : client.state.requests) {
    if (request.gpus > 0)
      news.waiting.push_back({request, why_waiting(state, scheduler, client.uid, request)});
  }
  for (const auto& [device, reason] : state.pauses) news.paused.push_back(device);
  news.claimed_by_others.resize(state.node->devices.size());
  for (const auto& [grant_id, grant] : state.grants) {
    // A grant of its user without a dispatcher may be its own, from before a restart.
    const bool may_be_own =
        grant.client == id || (grant.client == ClientId{} && grant.uid == client.uid);
    for (const DeviceIndex device : grant.devices) {
      if (!may_be_own && !grant.use.is_suspended)
        news.claimed_by_others[device] += grant.memory.value_or(0);
    }
    if (grant.client == id) news.grants.push_back({grant_id, demand_for(state, grant)});
    news.is_alone = news.is_alone && grant.client == id;
  }
  const DeviceSet others =
      state.devices_held([&](const HeldGrant& grant) { return grant.client != id; });
  for (DeviceIndex device = 0; device < state.node->devices.size(); ++device) {
    if (others[device]) news.held_by_others.push_back(device);
  }
  for (const GrantUse& use : client.state.uses) {
    const auto grant = state.grants.find(use.grant);
    if (grant == state.grants.end() || grant->second.uid != client.uid)
      news.grants.push_back({use.grant, GrantNews::Demand::unknown});
  }
  for (const auto& [other, theirs] : state.clients)
    news.is_alone = news.is_alone && (other == id || theirs.state.requests.empty());
  return news;
}

MachineStatus machine_status(ArbiterState& state, const Scheduler& scheduler) {
  MachineStatus status{.shell_idle = state.settings.shell_idle};
  std::map<UserId, UserStatus> users;
  std::map<UserId, double> held;
  for (const ChargedPart& part : state.parts()) held[part.uid] += part.devices;
  for (const auto& [uid, devices] : held) users[uid];
  for (DeviceIndex device = 0; device < state.node->devices.size(); ++device) {
    SharedDevice& shown = status.devices.emplace_back(SharedDevice{state.node->devices[device].id});
    if (state.pauses.contains(device)) shown.pause_reason = state.pauses.at(device);
    for (const auto& [process, since] : state.outsiders[device])
      shown.holders.push_back({process.uid, state.shares.user(process.uid).name, process.program,
                               in_microseconds(since), process.bytes, process.pid, false,
                               process.load_percent});
  }
  for (const auto& [id, grant] : state.grants) {
    if (grant.client == ClientId{}) {
      ++users[grant.uid].running;
      users[grant.uid].reason = "their dispatcher is down, until their next gpuherd command";
    }
    for (const DeviceIndex device : grant.devices)
      status.devices[device].holders.push_back({grant.uid,
                                                state.shares.user(grant.uid).name,
                                                grant.use.name,
                                                in_microseconds(grant.since),
                                                grant.memory,
                                                {},
                                                grant.use.is_suspended,
                                                grant.use.load_percent});
  }
  for (const auto& [id, client] : state.clients) {
    UserStatus& user = users[client.uid];
    user.running += client.state.running;
    user.queued += client.state.queued;
    for (const GrantRequest& request : client.state.requests) {
      if (user.reason.empty() && request.gpus > 0)
        user.reason = why_waiting(state, scheduler, client.uid, request);
    }
    if (user.reason.empty() && client.state.queued > 0) user.reason = why_paused(state);
  }
  for (auto& [uid, user] : users) {
    user.uid = uid;
    user.user = state.shares.user(uid).name;
    user.recent_seconds = static_cast<std::uint64_t>(state.shares.user(uid).recent_use);
    status.users.push_back(std::move(user));
  }
  std::ranges::stable_sort(status.users, {}, [&](const UserStatus& user) {
    return state.shares.factor(user.uid, held[user.uid]);
  });
  return status;
}

}  // namespace gpuherd
