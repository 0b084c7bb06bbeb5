#include "gpuherd/arbiter/grant_round.hpp"

#include <algorithm>
#include <cmath>

namespace gpuherd {
namespace {

// In one round; more are placed in the next.
constexpr std::size_t kMostJobsPerUser = 32;

double size_of(const GrantRequest& asked, std::uint64_t device_bytes) {
  return asked.gpus *
         (asked.memory ? static_cast<double>(*asked.memory) / static_cast<double>(device_bytes + 1)
                       : 1);
}

}  // namespace

GrantRound::GrantRound(ArbiterState& state) : state_(state) {
  set_up_scheduler();
}

// With each that leaves, the user's fair-share factor gets better, so only some may have to.
void GrantRound::add_holders(UserId uid, const std::vector<ChargedPart>& all,
                             std::vector<Contender>& to) {
  double held = 0;
  std::map<GrantId, double> sizes;
  for (const ChargedPart& part : all) {
    if (part.uid != uid) continue;
    held += part.devices;
    if (part.grant != GrantId{}) sizes[part.grant] += part.devices;
  }
  std::vector<const HeldGrant*> own;
  own.reserve(sizes.size());
  for (const auto& [id, size] : sizes) own.push_back(&state_.grants.at(id));
  std::ranges::sort(own, {}, [](const HeldGrant* grant) {
    return std::tuple(!grant->use.gives_way, !grant->is_asked_to_leave, grant->use.priority,
                      -grant->since, grant->grant);
  });
  double left = held;
  for (const HeldGrant* grant : own) {
    left -= sizes[grant->grant];
    to.push_back({.uid = uid,
                  .priority = grant->use.priority,
                  .factor = state_.shares.factor(uid, left),
                  .grant = grant->grant,
                  .request = {.memory = grant->memory,
                              .preemption =
                                  grant->use.gives_way ? Preemption::by_rank : Preemption::never}});
  }
  add_jobs(uid, held, to);
}

std::optional<GrantRequest> GrantRound::grantable_form(ClientId client,
                                                       const GrantRequest& asked) const {
  if (asked.suspended == GrantId{}) {
    if (asked.gpus > state_.settings.max_gpus_per_user ||
        !state_.may_have_more_grants(state_.clients.at(client).uid))
      return std::nullopt;
    return asked;
  }
  const auto away = state_.grants.find(asked.suspended);
  if (away == state_.grants.end() || away->second.client != client ||
      !away->second.use.is_suspended)
    return std::nullopt;
  const HeldGrant& grant = away->second;
  return GrantRequest{.devices = grant.devices,
                      .gpus = static_cast<std::uint32_t>(grant.devices.size()),
                      .memory = grant.memory ? std::max(grant.memory, asked.memory) : std::nullopt};
}

std::vector<std::pair<ClientId, GrantRequest*>> GrantRound::requests_of(UserId uid) {
  std::vector<std::pair<ClientId, GrantRequest*>> requests;
  for (auto& [id, client] : state_.clients) {
    for (GrantRequest& asked : client.state.requests) {
      if (client.uid == uid && asked.gpus > 0) requests.emplace_back(id, &asked);
    }
  }
  std::ranges::stable_sort(requests, std::greater(),
                           [](const auto& asked) { return asked.second->priority; });
  return requests;
}

void GrantRound::add_jobs(UserId uid, double held, std::vector<Contender>& to) {
  const DeviceSet own = state_.devices_of(uid);
  const std::size_t cap = state_.settings.max_gpus_per_user;
  const DeviceSet of_waiters = state_.devices_held(
      [&](const HeldGrant& grant) { return grant.uid == uid && grant.use.awaits_jobs; });
  const std::size_t beside_waiters = cap - std::min(cap, of_waiters.count());
  std::size_t allowed = cap - std::min(cap, own.count());
  std::size_t requested = 0;
  const std::size_t end = to.size() + kMostJobsPerUser;
  std::set<GrantId> returning;
  for (const auto& [client, asked] : requests_of(uid)) {
    const std::optional<GrantRequest> valid = grantable_form(client, *asked);
    if (!valid || (asked->suspended != GrantId{} && !returning.insert(asked->suspended).second))
      continue;
    GrantRequest request = *valid;
    // Later jobs must not keep its user at the cap, unless a job in its way may wait for them.
    if (request.gpus > allowed && request.gpus <= beside_waiters) allowed = 0;
    for (std::size_t job = 0; job < asked->count && to.size() < end; ++job) {
      const bool stays_on_own = (job + 1) * request.gpus > allowed;
      if (stays_on_own)
        std::erase_if(request.devices, [&](DeviceIndex device) { return !own[device]; });
      if (request.devices.size() < request.gpus) break;
      const double before = state_.shares.factor(uid, held);
      held += size_of(request, state_.memory_of(request.devices[0]));
      const double after = state_.shares.factor(uid, held);
      // Nobody leaves for a job that the cap may then keep out.
      if (!stays_on_own) requested += request.gpus;
      const bool may_displace = stays_on_own || requested <= allowed;
      const double to_displace = asked->gives_way ? after : before;
      to.push_back({.uid = uid,
                    .priority = asked->priority,
                    .factor = before,
                    .factor_to_displace = may_displace ? to_displace : HUGE_VAL,
                    .client = client,
                    .asked = asked,
                    .request = {.devices = request.gpus,
                                .memory = request.memory,
                                .where = pinned_to(kLocalNode, request.devices,
                                                   request.in_order_of_preference)},
                    .devices = request.devices});
    }
  }
}

bool GrantRound::is_within_limits(const Contender& job,
                                  const std::vector<DeviceIndex>& devices) const {
  DeviceSet own = state_.devices_of(job.uid);
  const std::size_t before = own.count();
  for (const DeviceIndex device : devices) own.set(device);
  return own.count() <= std::max<std::size_t>(before, state_.settings.max_gpus_per_user) &&
         (job.asked->suspended != GrantId{} || state_.may_have_more_grants(job.uid));
}

// Two preemptible sweeps do not keep trading a card: it moves only if its new owner would still
// have the smaller share. Nor do two jobs that cannot be suspended keep undoing each other.
bool GrantRound::gives_way(const Contender& holder, const Contender& job) const {
  if (job.uid == holder.uid) return job.priority > holder.priority;
  if (job.asked->gives_way && state_.grants.at(holder.grant).use.has_started_over) return false;
  return job.factor_to_displace < holder.factor;
}

void GrantRound::set_up_scheduler() {
  scheduler_.emplace(SchedulerPolicy{.precedence = [this](Rank holder, Rank job) {
    return gives_way(line_[holder.arrival], line_[job.arrival]);
  }});
  Node& node = scheduler_->set_node(kLocalNode, state_.node);
  DeviceSet paused;
  for (const auto& [device, reason] : state_.pauses) paused.set(device);
  node.set_paused(paused);
  node.set_distances(state_.distances, {});
  for (DeviceIndex device = 0; device < node.device_count(); ++device)
    node.device(device).booking.set_usage(state_.usage[device]);
}

void GrantRound::note_gathered(const std::vector<Contender>& line) {
  state_.gathered.clear();
  const ClaimsByDevice claimed = state_.claims();
  for (DeviceIndex device = 0; device < state_.node->devices.size(); ++device) {
    if (!claimed[device].empty() || !state_.outsiders[device].empty() ||
        state_.pauses.contains(device))
      continue;
    const auto wants_it = [&](const Contender& job) {
      return std::ranges::count(job.devices, device) > 0;
    };
    const auto first = std::ranges::find_if(
        line, [&](const Contender& job) { return job.request.devices > 1 && wants_it(job); });
    if (std::any_of(first, line.end(),
                    [&](const Contender& job) { return job.uid != first->uid && wants_it(job); }))
      ++state_.gathered[first->uid];
  }
}

void GrantRound::settle_ended_gatherings() {
  std::set<UserId> gathering;
  for (const auto& [id, client] : state_.clients) {
    if (std::ranges::any_of(client.state.requests,
                            [](const GrantRequest& asked) { return asked.gpus > 1; }))
      gathering.insert(client.uid);
  }
  for (const auto& [uid, user] : state_.shares.users()) {
    if (!gathering.contains(uid)) state_.shares.settle(uid);
  }
}

bool GrantRound::decide_once(std::vector<GrantId>& made) {
  std::set<UserId> users;
  for (const auto& [id, client] : state_.clients) users.insert(client.uid);
  for (const auto& [id, grant] : state_.grants) users.insert(grant.uid);
  std::vector<Contender>& line = line_;
  line.clear();
  const std::vector<ChargedPart> all = state_.parts();
  for (const UserId uid : users) add_holders(uid, all, line);
  std::ranges::stable_sort(line, {}, &Contender::factor);

  set_up_scheduler();
  std::set<AllocationId> waiters;
  for (std::size_t place = 0; place < line.size(); ++place) {
    const Contender& next = line[place];
    const AllocationId id{place + 1};
    if (next.asked != nullptr) {
      scheduler_->submit(id, {0, place}, next.request);
      continue;
    }
    const HeldGrant& grant = state_.grants.at(next.grant);
    // Whoever has had the largest share is the first to give way.
    scheduler_->adopt(id, {-static_cast<std::int32_t>(place), place}, next.request,
                      {.devices = grant.devices, .memory = grant.memory});
    Allocation& allocation = *scheduler_->find(id);
    allocation.is_idle = grant.use.is_idle;
    allocation.is_revoked = grant.is_asked_to_leave;
    if (grant.use.awaits_jobs) waiters.insert(id);
  }
  scheduler_->set_waiters(std::move(waiters));
  std::vector<Decision> decisions;
  scheduler_->decide(state_.now, decisions);
  const std::size_t before = made.size();
  for (const Decision& decision : decisions) {
    const auto* start = std::get_if<Allocate>(&decision);
    if (start == nullptr) continue;
    const Contender& job = line[start->id.value - 1];
    if (is_within_limits(job, start->slot.devices))
      grant(job.client, *job.asked, start->slot.devices, made);
  }
  // Nobody is asked to leave before all that is free has been granted.
  if (made.size() > before) return true;
  for (std::size_t place = 0; place < line.size(); ++place) {
    if (line[place].asked == nullptr && scheduler_->find({place + 1})->is_revoked)
      state_.grants.at(line[place].grant).is_asked_to_leave = true;
  }
  note_gathered(line);
  return false;
}

void GrantRound::grant(ClientId client, GrantRequest& asked,
                       const std::vector<DeviceIndex>& devices, std::vector<GrantId>& made) {
  ArbiterClient& to = state_.clients.at(client);
  if (devices.size() > 1) state_.shares.settle(to.uid);
  const auto hand_out = [&](HeldGrant& grant) {
    grant.since = state_.now;
    grant.use.is_suspended = false;
    state_.changed.insert(made.emplace_back(grant.grant));
    ++to.grants_sent;
  };
  const auto make = [&](std::vector<DeviceIndex> on) {
    const GrantId id = ++state_.last_grant;
    hand_out(state_.grants[id] = {
                 {id, std::move(on), asked.memory, asked.is_elastic}, to.uid, {}, client});
  };
  if (asked.is_elastic) {
    asked.gpus = 0;
    for (const DeviceIndex device : devices) {
      std::erase(asked.devices, device);
      make({device});
    }
    return;
  }
  --asked.count;
  if (asked.suspended == GrantId{}) return make(devices);
  HeldGrant& away = state_.grants.at(asked.suspended);
  if (!away.use.is_suspended) return;
  if (away.memory) away.memory = std::max(away.memory, asked.memory);
  hand_out(away);
}

bool GrantRound::grant_a_free_device(std::vector<GrantId>& made) {
  for (auto& [id, client] : state_.clients) {
    for (GrantRequest& asked : client.state.requests) {
      if (asked.gpus > 0 || !state_.may_have_more_grants(client.uid)) continue;
      const DeviceSet own = state_.devices_of(client.uid);
      const auto free = std::ranges::find_if(asked.devices, [&](DeviceIndex device) {
        return (own[device] || own.count() < state_.settings.max_gpus_per_user) &&
               !state_.pauses.contains(device) && !state_.is_requested(device) &&
               scheduler_->node(kLocalNode).booking(device).fits_now(asked.memory);
      });
      if (free == asked.devices.end()) continue;
      grant(id, asked, {*free}, made);
      return true;
    }
  }
  return false;
}

std::vector<GrantId> GrantRound::decide() {
  std::vector<GrantId> made;
  state_.gathered.clear();
  settle_ended_gatherings();
  for (bool has_granted = true; has_granted && (state_.has_requests() || !state_.pauses.empty());) {
    has_granted = decide_once(made) || grant_a_free_device(made);
    for (auto& [id, client] : state_.clients)
      std::erase_if(client.state.requests,
                    [](const GrantRequest& asked) { return asked.count == 0; });
  }
  return made;
}

}  // namespace gpuherd
