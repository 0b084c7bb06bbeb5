// Arbiter: what dispatchers and users are told.

#include <algorithm>

#include <fmt/format.h>

#include "gpuherd/arbiter/arbiter.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

std::int64_t in_microseconds(Time time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time).count();
}

}  // namespace

GrantNews::Demand Arbiter::demand_for(const Grant& grant) const {
  using Demand = GrantNews::Demand;
  if (grant.is_asked_to_leave) return Demand::leave;
  const auto needs_decision = [&](DeviceIndex device) {
    const DeviceUsage& usage = usage_[device];
    const bool is_crowded =
        grant.memory ? usage.foreign_bytes + usage.excess_bytes > settings_.desktop_memory : false;
    return usage.in_use || is_crowded || is_wished_for(device, grant.client);
  };
  // Under a cap, it may keep another queue of its user from any device.
  const auto is_other_queue_waiting = [&](const auto& client) {
    return client.first != grant.client && client.second.uid == grant.uid &&
           !client.second.state.wishes.empty();
  };
  return std::ranges::any_of(grant.devices, needs_decision) ||
                 std::ranges::any_of(clients_, is_other_queue_waiting)
             ? Demand::contended
             : Demand::none;
}

std::string Arbiter::why_paused() const {
  if (pauses_.empty()) return "";
  const auto& [device, reason] = *pauses_.begin();
  const std::string subject = pauses_.size() == 1 ? devices_[device].id + " is"
                                                  : counted(pauses_.size(), "device") + " are";
  return subject + " paused for all users" + (reason.empty() ? "" : ": " + reason);
}

std::string Arbiter::why_waiting(UserId uid, const Wish& wish) {
  const std::uint32_t cap = settings_.max_gpus_per_user;
  if (wish.gpus > cap)
    return fmt::format("needs {}, and \"max_gpus_per_user\" is {}", counted(wish.gpus, "device"),
                       cap);
  if (const std::size_t held = devices_of(uid).count();
      held + wish.gpus > cap && cap < devices_.size())
    return fmt::format("its user has {}, and \"max_gpus_per_user\" is {}", counted(held, "device"),
                       cap);
  if (!may_have_more_grants(uid))
    return fmt::format("its user has {} jobs on devices or suspended, which is the limit",
                       kMaxGrantsPerUser);
  std::set<std::string> holders;
  for (const auto& [id, grant] : grants_) {
    if (!grant.use.is_suspended && grant.uid != uid &&
        std::ranges::find_first_of(grant.devices, wish.devices) != grant.devices.end())
      holders.insert(shares_.user(grant.uid).name);
  }
  const std::string why =
      placement_->why_waiting(CommandRequest{wish.devices, false, wish.gpus, wish.memory}, false);
  return holders.empty() ? why
                         : fmt::format("{}; shared with {}", why,
                                       gpuherd::join({holders.begin(), holders.end()}, ", "));
}

Standing Arbiter::standing_of(ClientId id) {
  const Client& client = clients_.at(id);
  Standing standing{.reason = why_paused(), .enforces_memory = settings_.enforce_memory};
  for (const Wish& wish : client.state.wishes) {
    if (wish.gpus > 0) standing.wishes.push_back({wish, why_waiting(client.uid, wish)});
  }
  for (const auto& [device, reason] : pauses_) standing.paused.push_back(device);
  for (const auto& [grant_id, grant] : grants_) {
    if (grant.client == id) standing.grants.push_back({grant_id, demand_for(grant)});
    standing.is_alone = standing.is_alone && grant.client == id;
  }
  const DeviceSet others = devices_held([&](const Grant& grant) { return grant.client != id; });
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    if (others[device]) standing.held_by_others.push_back(device);
  }
  for (const GrantUse& use : client.state.uses) {
    const auto grant = grants_.find(use.grant);
    if (grant == grants_.end() || grant->second.uid != client.uid)
      standing.grants.push_back({use.grant, GrantNews::Demand::unknown});
  }
  for (const auto& [other, theirs] : clients_)
    standing.is_alone = standing.is_alone && (other == id || theirs.state.wishes.empty());
  return standing;
}

MachineStatus Arbiter::status() {
  MachineStatus status{.shell_idle = settings_.shell_idle};
  std::map<UserId, UserStatus> users;
  std::map<UserId, double> held;
  for (const Part& part : parts()) held[part.uid] += part.devices;
  for (const auto& [uid, devices] : held) users[uid];
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    SharedDevice& shown = status.devices.emplace_back(SharedDevice{devices_[device].id});
    if (pauses_.contains(device)) shown.pause_reason = pauses_.at(device);
    for (const auto& [process, since] : outsiders_[device])
      shown.holders.push_back({process.uid, shares_.user(process.uid).name, process.program,
                               in_microseconds(since), process.bytes, process.pid});
  }
  for (const auto& [id, grant] : grants_) {
    if (grant.client == ClientId{}) {
      ++users[grant.uid].running;
      users[grant.uid].reason = "their dispatcher is down, until their next gpuherd command";
    }
    for (const DeviceIndex device : grant.devices)
      status.devices[device].holders.push_back({grant.uid,
                                                shares_.user(grant.uid).name,
                                                grant.use.name,
                                                in_microseconds(grant.since),
                                                grant.memory,
                                                {},
                                                grant.use.is_suspended});
  }
  for (const auto& [id, client] : clients_) {
    UserStatus& user = users[client.uid];
    user.running += client.state.running;
    user.queued += client.state.queued;
    for (const Wish& wish : client.state.wishes) {
      if (user.reason.empty() && wish.gpus > 0) user.reason = why_waiting(client.uid, wish);
    }
    if (user.reason.empty() && client.state.queued > 0) user.reason = why_paused();
  }
  for (auto& [uid, user] : users) {
    user.uid = uid;
    user.user = shares_.user(uid).name;
    user.recent_seconds = static_cast<std::uint64_t>(shares_.user(uid).recent_use);
    status.users.push_back(std::move(user));
  }
  std::ranges::stable_sort(status.users, {}, [&](const UserStatus& user) {
    return shares_.standing(user.uid, held[user.uid]);
  });
  return status;
}

}  // namespace gpuherd
