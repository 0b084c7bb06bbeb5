#include "gpuherd/scheduler/forecast.hpp"

#include "gpuherd/common/error.hpp"
#include "gpuherd/scheduler/explain.hpp"
#include "gpuherd/scheduler/packing.hpp"

namespace gpuherd {
namespace {

double ratio(std::uint64_t part, std::uint64_t whole) {
  return std::min(
      1.0, static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1)));
}

double part_of(const Node& node, DeviceIndex device, Claim claim) {
  const DeviceBooking& booking = node.booking(device);
  if (!claim || booking.is_exclusive()) return 1;
  return std::max(ratio(*claim, booking.memory_bytes()), ratio(1, node.spec().jobs_per_device));
}

}  // namespace

Seconds Forecast::Timeline::free_at(double part) const {
  constexpr double kWithRounding = 1.000001;
  Seconds time = last_start_;
  double taken = taken_;
  for (auto end = ends_.begin(); end != ends_.end() && taken + part > kWithRounding; ++end) {
    time = std::max(time, end->first);
    taken -= end->second;
  }
  return time;
}

void Forecast::Timeline::take(double part, Seconds from, Seconds duration) {
  while (!ends_.empty() && ends_.begin()->first < from)
    taken_ -= ends_.extract(ends_.begin()).mapped();
  last_start_ = from;
  taken_ += part;
  ends_.emplace(from + duration, part);
}

Forecast::Parts Forecast::parts_of(const Slot& slot, Limit limit, std::uint64_t packed_family,
                                   bool uses_mps) {
  const Node& node = scheduler_.node(slot.node);
  NodeTimelines& timelines = nodes_[slot.node];
  Parts parts;
  const std::uint32_t load =
      scheduler_.claims().footprint_of(packed_family).value_or(Footprint{}).load_percent;
  for (const DeviceIndex device : slot.devices) {
    const bool takes_turns = load > 0 && !(uses_mps && node.device(device).has_mps);
    const double of_time = takes_turns ? ratio(1, (kFullLoad + load - 1) / load) : 0;
    parts.emplace_back(&timelines.devices[device],
                       std::max(part_of(node, device, slot.memory), of_time));
  }
  if (slot.devices.empty())
    parts.emplace_back(&timelines.without_device, ratio(1, node.spec().jobs_without_device));
  for (const Resource resource : kResources) {
    if (slot.host[resource] > 0)
      parts.emplace_back(&timelines.host[resource],
                         ratio(slot.host[resource], node.host().total()[resource]));
  }
  if (limit.max_running > 0) parts.emplace_back(&sweeps_[limit.sweep], ratio(1, limit.max_running));
  return parts;
}

void Forecast::add_running(AllocationId id, Limit limit, Seconds left) {
  const Allocation* allocation = scheduler_.find(id);
  if (allocation == nullptr || allocation->is_suspended) return;
  for (const auto& [timeline, part] :
       parts_of(allocation->slot, limit, allocation->packed_family, allocation->uses_mps))
    timeline->take(part, {}, left);
}

// Of the devices that are free in time, it takes those that would idle least.
std::optional<Slot> Forecast::soonest_slot(const Node& node, const ResourceRequest& request,
                                           const Match& match, Seconds earliest) {
  Slot slot{.node = node.id(),
            .memory = scheduler_.claims().claim_of(request, node.spec(), match),
            .host = request.host};
  std::multimap<std::pair<Seconds, Seconds>, DeviceIndex> by_time;
  for (const DeviceIndex device : match.devices) {
    const bool is_paused = node.paused()[device] && !scheduler_.is_paused();
    if (is_paused || !node.booking(device).fits_in_time(slot.memory) ||
        !node.device(device).why_set_aside().empty())
      continue;
    const Seconds free =
        nodes_[node.id()].devices[device].free_at(part_of(node, device, slot.memory));
    by_time.emplace(std::pair(std::max(free, earliest), -free), device);
  }
  if (by_time.size() < request.devices) return std::nullopt;
  for (auto next = by_time.begin(); slot.devices.size() < request.devices; ++next)
    slot.devices.push_back(next->second);
  return slot;
}

std::optional<Seconds> Forecast::add_waiting(const ResourceRequest& request, Limit limit,
                                             Seconds duration) try {
  // Nested tasks share their devices, so they only keep their places.
  if (request.task) return last_start_;
  const Seconds earliest =
      limit.max_running > 0 ? sweeps_[limit.sweep].free_at(ratio(1, limit.max_running)) : Seconds();
  std::optional<std::pair<Seconds, Parts>> best;
  for (const auto& [node, match] : matching_nodes(scheduler_, request)) {
    const std::optional<Slot> slot = soonest_slot(scheduler_.node(node), request, match, earliest);
    if (!slot) continue;
    Parts parts =
        parts_of(*slot, limit, request.learns_memory ? request.family : 0, request.uses_mps);
    Seconds start{};
    for (const auto& [timeline, part] : parts) start = std::max(start, timeline->free_at(part));
    if (!best || start < best->first) best = {start, std::move(parts)};
  }
  if (!best) return std::nullopt;
  last_start_ = best->first;
  for (const auto& [timeline, part] : best->second) timeline->take(part, last_start_, duration);
  return last_start_;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace gpuherd
