#include "gpuherd/dispatcher/placement/forecast.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

double ratio(std::uint64_t part, std::uint64_t whole) {
  return std::min(
      1.0, static_cast<double>(part) / static_cast<double>(std::max<std::uint64_t>(whole, 1)));
}

}  // namespace

Seconds Forecast::Resource::free_at(double part) const {
  constexpr double kWithRounding = 1.000001;
  Seconds time = last_start_;
  double taken = taken_;
  for (auto end = ends_.begin(); end != ends_.end() && taken + part > kWithRounding; ++end) {
    time = std::max(time, end->first);
    taken -= end->second;
  }
  return time;
}

void Forecast::Resource::take(double part, Seconds from, Seconds duration) {
  while (!ends_.empty() && ends_.begin()->first < from)
    taken_ -= ends_.extract(ends_.begin()).mapped();
  last_start_ = from;
  taken_ += part;
  ends_.emplace(from + duration, part);
}

Forecast::Forecast(const Placement& placement)
    : placement_(placement), devices_(placement.devices().size()) {}

double Forecast::part_of(DeviceIndex device, const CommandRequest& request) const {
  const std::optional<std::uint64_t> claim = placement_.commands().claims().claim_of(request);
  if (!claim || placement_.commands().booking(device).is_exclusive()) return 1;
  return std::max(ratio(*claim, placement_.devices()[device].memory_bytes),
                  ratio(1, placement_.commands().limits().jobs_per_device));
}

Forecast::Parts Forecast::parts_of(const Needs& needs, const std::vector<DeviceIndex>& devices) {
  if (const auto* on_node = std::get_if<NodeRequest>(&needs)) {
    const NodeDemand& demand = *on_node->demand;
    return {{demand.on_cores ? &without_device_ : &nodes_,
             ratio(std::ranges::max(demand.weights), placement_.nodes().capacity_for(demand))}};
  }
  Parts parts;
  const auto* command = std::get_if<CommandRequest>(&needs);
  if (command == nullptr) return parts;
  const SchedulerLimits& limits = placement_.commands().limits();
  for (const DeviceIndex device : devices)
    parts.emplace_back(&devices_[device], part_of(device, *command));
  if (devices.empty()) parts.emplace_back(&without_device_, ratio(1, limits.jobs_without_device));
  if (command->host.cpus > 0)
    parts.emplace_back(&cpus_, ratio(command->host.cpus, limits.host.cpus.size()));
  if (command->host.ram > 0) parts.emplace_back(&ram_, ratio(command->host.ram, limits.host.ram));
  return parts;
}

void Forecast::add_running(const Needs& needs, Limit limit, const std::vector<DeviceIndex>& devices,
                           Seconds left) {
  for (const auto& [resource, part] : parts_of(needs, devices)) resource->take(part, {}, left);
  if (limit.max_running > 0) sweeps_[limit.sweep].take(ratio(1, limit.max_running), {}, left);
}

std::optional<Seconds> Forecast::add_waiting(const Needs& needs, Limit limit, Seconds duration) {
  // Kernel jobs share the devices in tiles, so they only keep their places.
  if (std::holds_alternative<KernelRequest>(needs)) return last_start_;
  const double slot = ratio(1, limit.max_running);
  const Seconds earliest = limit.max_running > 0 ? sweeps_[limit.sweep].free_at(slot) : Seconds();
  std::vector<DeviceIndex> devices;
  if (const auto* command = std::get_if<CommandRequest>(&needs)) {
    // Of the devices that are free in time, those that would idle least.
    std::multimap<std::pair<Seconds, Seconds>, DeviceIndex> by_time;
    for (const DeviceIndex device : command->devices) {
      const Seconds free = devices_[device].free_at(part_of(device, *command));
      if (placement_.is_in_prospect(device, placement_.commands().claims().claim_of(*command)))
        by_time.emplace(std::pair(std::max(free, earliest), -free), device);
    }
    if (by_time.size() < command->gpus) return std::nullopt;
    for (auto next = by_time.begin(); devices.size() < command->gpus; ++next)
      devices.push_back(next->second);
  }
  Parts parts = parts_of(needs, devices);
  if (limit.max_running > 0) parts.emplace_back(&sweeps_[limit.sweep], slot);
  last_start_ = {};
  for (const auto& [resource, part] : parts)
    last_start_ = std::max(last_start_, resource->free_at(part));
  for (const auto& [resource, part] : parts) resource->take(part, last_start_, duration);
  return last_start_;
}

}  // namespace gpuherd
