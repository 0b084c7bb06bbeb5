#include "gpuherd/scheduler/explain.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/scheduler/packing.hpp"
#include "gpuherd/scheduler/room.hpp"

namespace gpuherd {
namespace {

std::optional<Obstacle> obstacle_on(const Node& node, DeviceIndex device,
                                    const ResourceRequest& request, Claim claim) {
  using Cause = Obstacle::Cause;
  const std::string& id = node.spec().devices[device].id;
  const DeviceState& state = node.device(device);
  if (!state.why_set_aside().empty())
    return {{Cause::set_aside, fmt::format("{} is set aside ({})", id, state.why_set_aside())}};
  if (node.paused()[device] && request.devices > 0) return {{Cause::paused, id + " is paused"}};
  if (!request.is_elastic)
    return state.booking.fits_now(claim) ? std::nullopt
                                         : std::optional(state.booking.obstacle(id, claim));
  const bool is_busy_otherwise = std::ranges::count(state.holders, node.guest_id(device)) > 0;
  if (!is_busy_otherwise && (state.guest != nullptr || state.booking.fits_guest(kGuestBytes)))
    return std::nullopt;
  return state.booking.jobs() > 0 ? Obstacle{Cause::taken, id + " is taken"}
                                  : state.booking.obstacle(id, {});
}

std::string explain_on(const Node& node, const ResourceRequest& request, const Match& match,
                       Claim claim, const Packing& packing, Time now) {
  if (const std::string& closed = node.why_closed_to(request); !closed.empty()) return closed;
  if (const std::string& shortage = node.hold(Node::Hold::shortage); !shortage.empty())
    return "commands are on hold: " + shortage;
  if (const Seconds left = node.spec().ends_at - now;
      request.limit != Seconds::max() && request.limit > left)
    return fmt::format("needs {} with its grace, and its node has less time left",
                       format_duration(request.limit));
  if (std::string why = node.host().obstacle(request.host); !why.empty()) return why;
  if (request.devices == 0)
    return node.has_place_without_device(request.depth) ? "waits for its turn"
                                                        : "waits for a free core";
  if (std::string why = explain_devices(node, request, match.devices, claim); !why.empty())
    return why;
  for (const DeviceIndex device : match.devices) {
    if (std::string why = packing.explain(device); !why.empty()) return why;
  }
  const std::string& stale = node.hold(Node::Hold::stale_usage);
  return stale.empty() ? "waits for its turn" : stale;
}

// For each reason, the nodes that have it.
class ReasonsByNode {
 public:
  void add(const Node& node, std::string reason) {
    names_[std::move(reason)].push_back(node.id() == kLocalNode ? std::string(kLocalHost)
                                                                : node.spec().name);
    is_only_local_ = node.id() == kLocalNode;
  }

  [[nodiscard]] std::string text(bool may_leave_out_names) const {
    constexpr std::size_t kMost = 4;
    if (names_.size() == 1 && (may_leave_out_names || is_only_local_)) return names_.begin()->first;
    std::vector<std::string> parts;
    for (auto [reason, names] : names_) {
      if (parts.size() == kMost) break;
      // Nodes are numbered in the order in which they have answered.
      std::ranges::sort(names);
      parts.push_back(fmt::format(
          "on {}, {}", names.size() > kMost ? counted(names.size(), "node") : join(names, " and "),
          reason));
    }
    return join(parts, "; ");
  }
  [[nodiscard]] bool is_only_local() const { return is_only_local_; }
  [[nodiscard]] bool empty() const { return names_.empty(); }

 private:
  std::map<std::string, std::vector<std::string>> names_;
  bool is_only_local_ = false;
};

}  // namespace

std::map<NodeId, Match> matching_nodes(const Scheduler& scheduler, const ResourceRequest& request) {
  std::map<NodeId, Match> matches;
  ReasonsByNode why_not;
  std::size_t places = 0;
  for (const auto& [id, node] : scheduler.nodes()) {
    if (!is_for_host(request, id, node.spec()) || node.spec().jobs_without_device == 0) continue;
    try {
      matches.emplace(id, match_request(request, id, node.spec()));
      if (node.spec().pool.empty()) places += std::max(node.spec().pattern_for, 1U);
    } catch (const Error& error) {
      why_not.add(node, error.what());
    }
  }
  if (matches.empty() && why_not.is_only_local()) throw Error(why_not.text(true));
  if (matches.empty())
    fail("no node has what it needs: {}", why_not.empty() ? "none is left" : why_not.text(false));
  if (places = std::max(places, matches.size()); places < request.nodes)
    fail("it needs {}, and only {} can run it{}", counted(request.nodes, "host"), places,
         why_not.empty() ? "; `gpuherd hosts add` gives more" : "; " + why_not.text(false));
  return matches;
}

bool has_uncontested_room(const Scheduler& scheduler, const ResourceRequest& request) try {
  const auto has_room = [&](const auto& entry) {
    const Node& node = scheduler.node(entry.first);
    const auto is_free = [&](DeviceIndex device) {
      const DeviceState& state = node.device(device);
      return !state.is_contested && state.why_set_aside().empty() && !node.paused()[device] &&
             state.booking.fits_now(request.memory);
    };
    return node.why_closed_to(request).empty() &&
           std::cmp_greater_equal(std::ranges::count_if(entry.second.devices, is_free),
                                  std::max(request.devices, 1U));
  };
  // A request for several nodes can keep all but one.
  return std::cmp_greater_equal(std::ranges::count_if(matching_nodes(scheduler, request), has_room),
                                std::max(request.nodes - 1, 1U));
} catch (const Error&) {
  return false;
}

std::string explain_devices(const Node& node, const ResourceRequest& request,
                            const std::vector<DeviceIndex>& devices, Claim claim) {
  const GrantBook& grants = node.grants();
  const std::uint32_t count = std::max(request.devices, 1U);
  const auto shared = static_cast<std::size_t>(
      std::ranges::count_if(devices, [&](DeviceIndex device) { return grants.shared()[device]; }));
  if (shared > 0 && std::max(shared, devices.size() - shared) < count)
    return fmt::format(
        "needs {}, and the arbiter shares only {} of them; a job cannot mix the two kinds",
        counted(count, "device"), shared);
  if (std::string why = grants.why_waiting(request, devices); !why.empty()) return why;

  std::vector<Obstacle> obstacles;
  for (const DeviceIndex device : devices) {
    if (auto found = obstacle_on(node, device, request, claim))
      obstacles.push_back(std::move(*found));
  }
  if (obstacles.empty() || devices.size() - obstacles.size() >= count) return grants.news().reason;

  std::string need = count == 1 ? "a device" : counted(count, "device");
  if (claim) need = format_size(*claim) + (count == 1 ? "" : " on each of " + need);
  const Obstacle& chief = *std::ranges::max_element(
      obstacles, {}, [](const Obstacle& one) { return std::pair(one.cause, one.free_bytes); });
  if (chief.cause != Obstacle::Cause::taken || obstacles.size() == 1)
    return fmt::format("needs {}; {}", need, chief.text);
  if (obstacles.size() == devices.size()) return fmt::format("needs {}; all are taken", need);
  return fmt::format("needs {}; {} of {} are taken", need, obstacles.size(), devices.size());
}

std::string explain(const Scheduler& scheduler, AllocationId id, Rank rank,
                    const ResourceRequest& request) {
  if (request.task) return request.task->scheduler->explain(id);
  std::map<NodeId, Match> matches;
  try {
    matches = matching_nodes(scheduler, request);
  } catch (const Error& error) {
    return fmt::format("{}; once that is mended, `gpuherd stop` has the next command look again",
                       error.what());
  }
  if (scheduler.is_paused()) return "the queue is paused";
  ReasonsByNode reasons;
  bool is_closed = false;
  for (const auto& [node_id, match] : matches) {
    const Node& node = scheduler.node(node_id);
    is_closed |= !node.why_closed_to(request).empty();
    reasons.add(
        node,
        explain_on(node, request, match, scheduler.claims().claim_of(request, node.spec(), match),
                   {node, scheduler.claims(), scheduler.waiters(), request, rank.priority},
                   scheduler.now()));
  }
  const std::string text = reasons.text(!is_closed);
  return request.nodes > 1
             ? fmt::format("needs {} at once; {}", counted(request.nodes, "host"), text)
             : text;
}

bool fits_beside(const Scheduler& scheduler, const ResourceRequest& request,
                 const std::set<AllocationId>& lasting) {
  if (request.task) return request.task->scheduler->fits_beside(*request.task, lasting);
  try {
    return std::ranges::any_of(matching_nodes(scheduler, request), [&](const auto& entry) {
      const Node& node = scheduler.node(entry.first);
      return Room(node, lasting)
          .admits(request, entry.second,
                  scheduler.claims().claim_of(request, node.spec(), entry.second));
    });
  } catch (const Error&) {
    return true;  // A request whose devices are gone is kept out by nobody.
  }
}

}  // namespace gpuherd
