// Arbiter: one decision. Users' jobs are ranked by their standing, and then placed as one user's
// are.

#include <algorithm>
#include <cmath>

#include "gpuherd/arbiter/arbiter.hpp"

namespace gpuherd {
namespace {

constexpr std::uint32_t kMostGrantsPerDevice = 64;
// In one round; more are placed in the next.
constexpr std::size_t kMostJobsPerUser = 32;

double size_of(const CommandRequest& request, const DeviceSpec& device) {
  const auto all = static_cast<double>(device.memory_bytes);
  return request.gpus * (request.memory ? static_cast<double>(*request.memory) / (all + 1) : 1);
}

}  // namespace

// With each that leaves, the user's standing gets better, so only some may have to.
void Arbiter::add_holders(UserId uid, const std::vector<Part>& all, std::vector<Contender>& to) {
  double held = 0;
  std::map<GrantId, double> sizes;
  for (const Part& part : all) {
    if (part.uid != uid) continue;
    held += part.devices;
    if (part.grant != GrantId{}) sizes[part.grant] += part.devices;
  }
  std::vector<const Grant*> own;
  own.reserve(sizes.size());
  for (const auto& [id, size] : sizes) own.push_back(&grants_.at(id));
  std::ranges::sort(own, {}, [](const Grant* grant) {
    return std::tuple(!grant->use.gives_way, !grant->is_asked_to_leave, grant->use.priority,
                      -grant->since, grant->grant);
  });
  double left = held;
  for (const Grant* grant : own) {
    left -= sizes[grant->grant];
    to.push_back({.uid = uid,
                  .priority = grant->use.priority,
                  .standing = shares_.standing(uid, left),
                  .grant = grant->grant,
                  .request = {.memory = grant->memory, .gives_way = grant->use.gives_way}});
  }
  add_jobs(uid, held, to);
}

std::optional<CommandRequest> Arbiter::request_of(ClientId client, const Wish& wish) const {
  if (wish.suspended == GrantId{}) {
    if (wish.gpus > settings_.max_gpus_per_user || !may_have_more_grants(clients_.at(client).uid))
      return std::nullopt;
    return CommandRequest{wish.devices, wish.in_order_of_preference, wish.gpus, wish.memory};
  }
  const auto away = grants_.find(wish.suspended);
  if (away == grants_.end() || away->second.client != client || !away->second.use.is_suspended)
    return std::nullopt;
  const Grant& grant = away->second;
  return CommandRequest{grant.devices, false, static_cast<std::uint32_t>(grant.devices.size()),
                        grant.memory ? std::max(grant.memory, wish.memory) : std::nullopt};
}

std::vector<std::pair<ClientId, Wish*>> Arbiter::wishes_of(UserId uid) {
  std::vector<std::pair<ClientId, Wish*>> wishes;
  for (auto& [id, client] : clients_) {
    for (Wish& wish : client.state.wishes) {
      if (client.uid == uid && wish.gpus > 0) wishes.emplace_back(id, &wish);
    }
  }
  std::ranges::stable_sort(wishes, std::greater(),
                           [](const auto& wish) { return wish.second->priority; });
  return wishes;
}

void Arbiter::add_jobs(UserId uid, double held, std::vector<Contender>& to) {
  const DeviceSet own = devices_of(uid);
  const std::size_t cap = settings_.max_gpus_per_user;
  const DeviceSet of_waiters =
      devices_held([&](const Grant& grant) { return grant.uid == uid && grant.use.awaits_jobs; });
  const std::size_t beside_waiters = cap - std::min(cap, of_waiters.count());
  std::size_t allowed = cap - std::min(cap, own.count());
  std::size_t wished = 0;
  const std::size_t end = to.size() + kMostJobsPerUser;
  std::set<GrantId> returning;
  for (const auto& [client, wish] : wishes_of(uid)) {
    const std::optional<CommandRequest> valid = request_of(client, *wish);
    if (!valid || (wish->suspended != GrantId{} && !returning.insert(wish->suspended).second))
      continue;
    CommandRequest request = *valid;
    // Later jobs must not keep its user at the cap, unless a job in its way may wait for them.
    if (request.gpus > allowed && request.gpus <= beside_waiters) allowed = 0;
    for (std::size_t job = 0; job < wish->count && to.size() < end; ++job) {
      const bool stays_on_own = (job + 1) * request.gpus > allowed;
      if (stays_on_own)
        std::erase_if(request.devices, [&](DeviceIndex device) { return !own[device]; });
      if (request.devices.size() < request.gpus) break;
      const double before = shares_.standing(uid, held);
      const double after =
          shares_.standing(uid, held += size_of(request, devices_[request.devices[0]]));
      // Nobody leaves for a job that the cap may then keep out.
      const bool may_displace = stays_on_own || (wished += request.gpus) <= allowed;
      const double to_displace = wish->gives_way ? after : before;
      to.push_back({uid,
                    wish->priority,
                    before,
                    may_displace ? to_displace : HUGE_VAL,
                    client,
                    wish,
                    {},
                    request});
    }
  }
}

bool Arbiter::is_within_limits(const Contender& job,
                               const std::vector<DeviceIndex>& devices) const {
  DeviceSet own = devices_of(job.uid);
  const std::size_t before = own.count();
  for (const DeviceIndex device : devices) own.set(device);
  return own.count() <= std::max<std::size_t>(before, settings_.max_gpus_per_user) &&
         (job.wish->suspended != GrantId{} || may_have_more_grants(job.uid));
}

void Arbiter::set_up_placement() {
  placement_ = std::make_unique<Placement>(devices_, SchedulerLimits{kMostGrantsPerDevice});
  DeviceSet paused;
  for (const auto& [device, reason] : pauses_) paused.set(device);
  placement_->set_paused(false, paused);
  placement_->commands().set_distances(distances_);
  for (DeviceIndex device = 0; device < devices_.size(); ++device)
    placement_->commands().set_usage(device, usage_[device]);
}

void Arbiter::note_gathered(const std::vector<Contender>& line) {
  gathered_.clear();
  const Claims claimed = claims();
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    if (!claimed[device].empty() || !outsiders_[device].empty() || pauses_.contains(device))
      continue;
    const auto wants_it = [&](const Contender& job) {
      return std::ranges::count(job.request.devices, device) > 0;
    };
    const auto first = std::ranges::find_if(
        line, [&](const Contender& job) { return job.request.gpus > 1 && wants_it(job); });
    if (std::any_of(first, line.end(),
                    [&](const Contender& job) { return job.uid != first->uid && wants_it(job); }))
      ++gathered_[first->uid];
  }
}

void Arbiter::settle_ended_gatherings() {
  std::set<UserId> gathering;
  for (const auto& [id, client] : clients_) {
    if (std::ranges::any_of(client.state.wishes, [](const Wish& wish) { return wish.gpus > 1; }))
      gathering.insert(client.uid);
  }
  for (const auto& [uid, user] : shares_.users()) {
    if (!gathering.contains(uid)) shares_.settle(uid);
  }
}

bool Arbiter::decide_once(std::vector<GrantId>& made) {
  std::set<UserId> users;
  for (const auto& [id, client] : clients_) users.insert(client.uid);
  for (const auto& [id, grant] : grants_) users.insert(grant.uid);
  std::vector<Contender> line;
  const std::vector<Part> all = parts();
  for (const UserId uid : users) add_holders(uid, all, line);
  std::ranges::stable_sort(line, {}, &Contender::standing);

  set_up_placement();
  CommandScheduler& commands = placement_->commands();
  commands.set_precedence([&line](Rank holders, Rank jobs) {
    const Contender& holder = line[holders.arrival];
    const Contender& job = line[jobs.arrival];
    return job.uid == holder.uid ? job.priority > holder.priority
                                 : job.standing_to_displace < holder.standing;
  });
  std::set<WorkId> waiters;
  for (std::size_t place = 0; place < line.size(); ++place) {
    const Contender& next = line[place];
    const WorkId work{place + 1};
    if (next.wish != nullptr) {
      commands.add(work, {0, place}, next.request);
      continue;
    }
    const Grant& grant = grants_.at(next.grant);
    // Whoever stands worst is the first to give way.
    commands.adopt(work, {-static_cast<std::int32_t>(place), place}, next.request, {grant.devices});
    commands.set_idle(work, grant.use.is_idle);
    if (grant.is_asked_to_leave) commands.ask_to_leave(work);
    if (grant.use.awaits_jobs) waiters.insert(work);
  }

  Decisions decisions;
  placement_->decide(now_, Placement::Hold::none, waiters, decisions);
  commands.set_precedence({});
  const std::size_t before = made.size();
  for (const Decision& decision : decisions) {
    const auto* start = std::get_if<StartCommand>(&decision);
    if (start == nullptr) continue;
    const Contender& job = line[start->job.value - 1];
    if (is_within_limits(job, start->devices)) grant(job.client, *job.wish, start->devices, made);
  }
  // Nobody is asked to leave before all that is free has been granted.
  if (made.size() > before) return true;
  for (std::size_t place = 0; place < line.size(); ++place) {
    if (line[place].wish == nullptr && commands.is_asked_to_leave({place + 1}))
      grants_.at(line[place].grant).is_asked_to_leave = true;
  }
  note_gathered(line);
  return false;
}

void Arbiter::grant(ClientId client, Wish& wish, const std::vector<DeviceIndex>& devices,
                    std::vector<GrantId>& made) {
  Client& to = clients_.at(client);
  if (devices.size() > 1) shares_.settle(to.uid);
  const auto hand_out = [&](Grant& grant) {
    grant.since = now_;
    grant.use.is_suspended = false;
    changed_.insert(made.emplace_back(grant.grant));
    ++to.grants_sent;
  };
  const auto make = [&](std::vector<DeviceIndex> on) {
    const GrantId id = ++last_grant_;
    hand_out(
        grants_[id] = {{id, std::move(on), wish.memory, wish.is_for_workers}, to.uid, {}, client});
  };
  if (wish.is_for_workers) {
    wish.gpus = 0;
    for (const DeviceIndex device : devices) {
      std::erase(wish.devices, device);
      make({device});
    }
    return;
  }
  --wish.count;
  if (wish.suspended == GrantId{}) return make(devices);
  Grant& away = grants_.at(wish.suspended);
  if (!away.use.is_suspended) return;
  if (away.memory) away.memory = std::max(away.memory, wish.memory);
  hand_out(away);
}

bool Arbiter::is_wished_for(DeviceIndex device, ClientId except) const {
  return std::ranges::any_of(clients_, [&](const auto& client) {
    return client.first != except &&
           std::ranges::any_of(client.second.state.wishes, [&](const Wish& wish) {
             return wish.gpus > 0 && std::ranges::count(wish.devices, device) > 0;
           });
  });
}

bool Arbiter::grant_a_free_device(std::vector<GrantId>& made) {
  for (auto& [id, client] : clients_) {
    for (Wish& wish : client.state.wishes) {
      if (wish.gpus > 0 || !may_have_more_grants(client.uid)) continue;
      const DeviceSet own = devices_of(client.uid);
      const auto free = std::ranges::find_if(wish.devices, [&](DeviceIndex device) {
        return (own[device] || own.count() < settings_.max_gpus_per_user) &&
               !pauses_.contains(device) && !is_wished_for(device) &&
               placement_->commands().booking(device).fits_now(wish.memory);
      });
      if (free == wish.devices.end()) continue;
      grant(id, wish, {*free}, made);
      return true;
    }
  }
  return false;
}

std::vector<GrantId> Arbiter::decide() {
  std::vector<GrantId> made;
  gathered_.clear();
  settle_ended_gatherings();
  for (bool has_granted = true; has_granted && (has_wishes() || !pauses_.empty());) {
    has_granted = decide_once(made) || grant_a_free_device(made);
    for (auto& [id, client] : clients_)
      std::erase_if(client.state.wishes, [](const Wish& wish) { return wish.count == 0; });
  }
  return made;
}

}  // namespace gpuherd
