#include "gpuherd/scheduler/scheduler.hpp"

#include <list>
#include <utility>

#include "gpuherd/scheduler/arbitration.hpp"
#include "gpuherd/scheduler/node_round.hpp"
#include "gpuherd/scheduler/preemption.hpp"

namespace gpuherd {
namespace {

using Rounds = std::list<NodeRound>;

// The order stage: the first request behind `after` to which some node offers enough. Requests that
// could neither start nor reserve anything are never looked at.
std::optional<Candidate> next_in_order(const WaitingRequests& waiting, const Rounds& rounds,
                                       std::optional<Rank> after) {
  std::optional<Candidate> next;
  for (const auto& line : waiting.lines()) {
    const auto entry = line.second.entries.first(after, [&](const WaitingLine::Size& size) {
      return std::ranges::any_of(rounds, [&](const NodeRound& round) {
        return round.offers_enough(line.first, line.second, size);
      });
    });
    if (!entry || (next && next->rank < entry->rank)) continue;
    next = {entry->owner, entry->rank, line.first, &line.second, entry->size.claim};
    ResourceRequest& request = next->request;
    if (request.memory || request.learns_memory) request.memory = entry->size.claim;
    request.limit = entry->size.limit;
    request.host = entry->size.host;
    request.reuse_key = entry->reuse_key;

    request.preemption = entry->preemption;
  }
  return next;
}

NodeRound& best_node(Rounds& rounds, const Candidate& candidate) {
  if (rounds.size() == 1) return rounds.front();
  const ResourceRequest& request = candidate.request;
  std::optional<std::pair<NodeRound::Cost, NodeRound*>> best;
  for (NodeRound& round : rounds) {
    if (!round.offers_enough(request, *candidate.line,
                             {candidate.asked_claim, request.limit, request.host}))
      continue;
    if (const NodeRound::Cost cost = round.cost_of(candidate); !best || cost < best->first)
      best = {cost, &round};
  }
  return *best.value().second;
}

// It gets all of its nodes or none, and meanwhile reserves on those that are nearest to being free.
bool place_on_several(Rounds& rounds, const Candidate& candidate,
                      std::vector<Decision>& decisions) {
  const ResourceRequest& request = candidate.request;
  std::multimap<NodeRound::Cost, NodeRound*> offers;
  for (NodeRound& round : rounds) {
    if (round.offers_enough(request, *candidate.line,
                            {candidate.asked_claim, request.limit, request.host}))
      offers.emplace(round.cost_of(candidate), &round);
  }
  if (offers.size() < request.nodes) return false;
  std::map<NodeId, std::pair<NodeRound*, NodeRound::Plan>> plans;
  for (auto offer = offers.begin(); plans.size() < request.nodes; ++offer)
    plans[offer->second->node()] = {offer->second, offer->second->plan(candidate)};
  const bool is_ready =
      std::ranges::all_of(plans, [](const auto& entry) { return entry.second.second.is_ready; });
  for (auto& [node, part] : plans) {
    if (!is_ready) {
      part.first->reserve(part.second);
      continue;
    }
    part.first->allocate(std::move(part.second));
    if (node == plans.begin()->first) continue;
    Slot slot = std::move(std::get<Allocate>(decisions.back()).slot);
    decisions.pop_back();
    std::get<Allocate>(decisions.back()).others.push_back(std::move(slot));
  }
  return is_ready;
}

// Nothing can happen there until an allocation is released. The dispatcher's own agent changes its
// node directly.
bool may_sleep(const Node& node) {
  for (DeviceIndex device = 0; device < node.device_count(); ++device) {
    if (!node.booking(device).is_held_alone()) return false;
  }
  return node.id() != kLocalNode && node.preemptible().empty() && node.grants().shared().none() &&
         node.grants().all().empty();
}

Time next_deadline_of(const Allocation& allocation, Time now) {
  Time next = Time::max();
  if (allocation.protected_until > now) next = allocation.protected_until;
  if (allocation.warm_until && !allocation.is_revoked)
    next = std::min(next, *allocation.warm_until);
  if (allocation.expected_to_leave_by > now)
    next = std::min(next, *allocation.expected_to_leave_by);
  return next;
}

}  // namespace

Node& Scheduler::set_node(NodeId id, std::shared_ptr<const NodeSpec> spec) {
  Node& node = nodes_.try_emplace(id, id, spec).first->second;
  awake_[id] = &node;
  node.grow(std::move(spec));
  waiting_.match_again();
  return node;
}

void Scheduler::remove_node(NodeId id) {
  health_.on_node_removed(id);
  std::erase_if(node_of_, [&](const auto& entry) { return entry.second == id; });
  std::erase_if(other_nodes_, [&](const auto& entry) { return entry.second == id; });
  awake_.erase(id);
  nodes_.erase(id);
  waiting_.match_again();
}

void Scheduler::submit(AllocationId id, Rank rank, const ResourceRequest& request) {
  if (request.task) return request.task->scheduler->submit(id, rank, *request.task);
  waiting_.add(id, rank, request);
}

void Scheduler::withdraw(AllocationId id, Rank rank, const ResourceRequest& request) {
  if (request.task) return request.task->scheduler->forget(id, now_);
  waiting_.remove(rank, request);
}

void Scheduler::adopt(AllocationId id, Rank rank, const ResourceRequest& request, Slot slot,
                      Time since) {
  if (request.task) return;
  node_of_[id] = slot.node;
  Node& host = node(slot.node);
  host.add(allocation_for(id, rank, request, std::move(slot), since));
}

void Scheduler::adopt_other(AllocationId id, const ResourceRequest& request, Slot slot) {
  const Allocation& first = *find(id);
  other_nodes_.emplace(id, slot.node);
  Node& host = node(slot.node);
  host.add(allocation_for(id, first.rank, request, std::move(slot), first.since));
}

std::vector<NodeId> Scheduler::nodes_of(AllocationId id) const {
  std::vector<NodeId> nodes;
  if (const auto first = node_of_.find(id); first != node_of_.end()) nodes.push_back(first->second);
  for (auto [other, end] = other_nodes_.equal_range(id); other != end; ++other)
    nodes.push_back(other->second);
  return nodes;
}

void Scheduler::rebook(AllocationId id, std::vector<DeviceIndex> devices) {
  Node& host = node(node_of_.at(id));
  Allocation allocation = host.remove(id);
  allocation.slot.devices = std::move(devices);
  host.add(std::move(allocation));
}

void Scheduler::shrink(AllocationId id, std::uint64_t claim) {
  Node& host = node(node_of_.at(id));
  Allocation allocation = host.remove(id);
  allocation.slot.memory = claim;
  host.add(std::move(allocation));
  if (GrantBook::Grant* grant = host.grants().held_by(id)) grant->memory = claim;
}

void Scheduler::release(AllocationId id) {
  while (const auto other = other_nodes_.extract(id)) node(other.mapped()).remove(id);
  const auto entry = node_of_.extract(id);
  if (!entry) {
    for (NestedScheduler* nested : nested_) nested->forget(id, now_);
    return;
  }
  Node& host = node(entry.mapped());
  host.remove(id);
  host.grants().on_released(id);
}

void Scheduler::keep_warm(AllocationId id, AllocationId warm, RunnerId runner, Time now) {
  Node& host = node(node_of_.extract(id).mapped());
  Allocation used = host.remove(id);
  host.add({.id = warm,
            .slot = std::move(used.slot),
            .rank = used.rank,
            .preemption = Preemption::by_rank,
            .reuse_key = used.reuse_key,

            .depth = used.depth,
            .since = now,
            .warm_until = now + policy_.keep_warm,
            .runner = runner,
            .uses_mps = used.uses_mps,
            .is_idle = true,
            .expected_to_leave_by = used.expected_to_leave_by});
  node_of_[warm] = host.id();
  if (GrantBook::Grant* grant = host.grants().held_by(id)) grant->holder = warm;
}

ResourceRequest Scheduler::suspend(AllocationId id) {
  Node& host = node(node_of_.at(id));
  Allocation allocation = host.remove(id);
  Slot& slot = allocation.slot;
  ResourceRequest way_back{.devices = static_cast<std::uint32_t>(slot.devices.size()),
                           .memory = slot.memory,
                           .host = slot.host,
                           .where = pinned_to(slot.node, slot.devices),
                           .preemption = allocation.preemption,

                           .depth = allocation.depth};
  if (allocation.ends_by != Time::max()) way_back.limit = allocation.ends_by - allocation.since;
  // A suspended job keeps its RAM booked, because its GPU state now lives there.
  way_back.host[Resource::ram] = 0;
  slot.host -= way_back.host;
  slot.cpus.clear();
  allocation.is_suspended = true;
  allocation.is_revoked = false;
  allocation.load_percent.reset();
  host.add(std::move(allocation));
  if (GrantBook::Grant* grant = host.grants().held_by(id)) grant->is_suspended = true;
  return way_back;
}

void Scheduler::revoke(AllocationId id) {
  gpuherd::revoke(*find(id), decisions_);
}

Allocation* Scheduler::find(AllocationId id) {
  const auto entry = node_of_.find(id);
  return entry != node_of_.end() ? node(entry->second).find(id) : nullptr;
}

const Allocation* Scheduler::find(AllocationId id) const {
  const auto entry = node_of_.find(id);
  return entry != node_of_.end() ? node(entry->second).find(id) : nullptr;
}

void Scheduler::decide(Time now, std::vector<Decision>& decisions) {
  now_ = now;
  const DecisionContext context{.now = now,
                                .policy = policy_,
                                .waiters = waiters_,
                                .may_start = !is_paused_ && hold_.empty(),
                                .is_paused = is_paused_,
                                .decisions = decisions_};
  health_.act_on_deadlines(now);
  std::vector<NestedScheduler::RankedRequest> elastic;
  for (NestedScheduler* nested : nested_)
    std::ranges::move(nested->update_allocations(context), std::back_inserter(elastic));
  const auto uses_full_nodes = [](const auto& line) {
    return line.first.devices == 0 || line.first.nodes > 1;
  };
  if (awake_.size() < nodes_.size() && std::ranges::any_of(waiting_.lines(), uses_full_nodes)) {
    for (auto& [id, node] : nodes_) awake_[id] = &node;
  }
  for (const auto& [id, node] : awake_) {
    node->grants().begin_decision();
    revoke_expired(*node, context);
    heed_arbiter(*node, context);
  }

  for (const auto& [rank, request] : elastic) waiting_.add({}, rank, request);
  if (!waiting_.lines().empty()) place_waiting(context);
  for (const auto& [rank, request] : elastic) waiting_.remove(rank, request);

  for (NestedScheduler* nested : nested_) nested->decide(context);
  for (const auto& [id, node] : awake_) node->grants().end_decision();
  std::erase_if(awake_, [](const auto& entry) { return may_sleep(*entry.second); });
  decisions.clear();
  decisions.swap(decisions_);
}

void Scheduler::place_waiting(const DecisionContext& context) {
  Rounds rounds;
  for (const auto& [id, node] : awake_) {
    if (NodeRound::is_worth_it(*node, waiting_))
      rounds.emplace_back(*node, waiting_, claims_, context);
  }
  for (std::optional<Rank> passed; !rounds.empty();) {
    const std::optional<Candidate> next = next_in_order(waiting_, rounds, passed);
    if (!next) return;
    // What it was offered may have been a guest's device.
    if (std::ranges::count_if(
            rounds, [&](NodeRound& round) { return round.yield_to_guests(next->rank); }) > 0)
      continue;
    passed = next->rank;
    if (next->request.nodes > 1 ? !place_on_several(rounds, *next, decisions_)
                                : !best_node(rounds, *next).place(*next))
      continue;
    const auto& made = std::get<Allocate>(decisions_.back());
    node_of_.erase(made.reused);
    node_of_[made.id] = made.slot.node;
    for (const Slot& slot : made.others) other_nodes_.emplace(made.id, slot.node);
    if (made.others.empty()) health_.on_started(*find(made.id));
    waiting_.remove(next->rank, next->request);
    if (const Node& used = nodes_.at(made.slot.node);
        may_sleep(used) && !NodeRound::is_worth_it(used, waiting_))
      rounds.remove_if([&](const NodeRound& round) { return round.node() == used.id(); });
  }
}

std::optional<Time> Scheduler::next_deadline() const {
  Time next = decisions_.empty() ? health_.next_deadline() : now_;
  for (const NestedScheduler* nested : nested_)
    next = std::min(next, nested->next_deadline().value_or(Time::max()));
  for (const auto& entry : awake_) {
    const Node& node = *entry.second;
    for (const AllocationId holder : node.preemptible())
      next = std::min(next, next_deadline_of(node.at(holder), now_));
    for (const auto& [grant_id, grant] : node.grants().all()) {
      if (const Allocation* holder = node.find(grant.holder))
        next = std::min(next, next_deadline_of(*holder, now_));
    }
  }
  return next != Time::max() ? std::optional(next) : std::nullopt;
}

std::vector<AllocationId> Scheduler::first_in_line(std::size_t most) const {
  std::map<Rank, AllocationId> owners;
  waiting_.list_first(most, owners);
  for (const NestedScheduler* nested : nested_) nested->list_first(most, owners);
  std::vector<AllocationId> first;
  for (auto owner = owners.begin(); owner != owners.end() && first.size() < most; ++owner)
    first.push_back(owner->second);
  return first;
}

}  // namespace gpuherd
