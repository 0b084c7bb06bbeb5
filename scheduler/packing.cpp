#include "gpuherd/scheduler/packing.hpp"

namespace gpuherd {

bool Packing::counts(const Allocation& holder) const {
  return !holder.is_idle && !holder.is_guest && !holder.is_suspended &&
         holder.rank.priority >= priority_ && !waiters_.contains(holder.id);
}

bool Packing::has_cores() const {
  constexpr std::uint64_t kCore = 100;
  // One busy thread is measured at a little over a core.
  constexpr std::uint64_t kCoreWithSlack = 105;
  const std::uint64_t wanted =
      claims_.footprint_of(request_.family).value_or(Footprint{0, kCore}).core_percent;
  if (request_.host[Resource::cores] > 0 || wanted < kCore / 10) return true;
  std::uint64_t taken = 0;
  for (const auto& [id, holder] : node_.allocations()) {
    if (!counts(holder)) continue;
    const std::optional<Footprint> measured = claims_.footprint_of(holder.packed_family);
    taken += std::max<std::uint64_t>(measured ? measured->core_percent : kCore,
                                     kCore * holder.slot.host[Resource::cores]);
  }
  return taken + wanted <= kCoreWithSlack * node_.spec().cpus.size();
}

PackingBound Packing::bound_on(DeviceIndex device) const {
  if (!request_.learns_memory) return PackingBound::none;
  const DeviceState& state = node_.device(device);
  std::optional<std::uint64_t> load;
  for (const AllocationId id : state.holders) {
    const Allocation& holder = node_.at(id);
    if (holder.packed_family == 0 || !counts(holder)) continue;
    const std::optional<Footprint> measured = claims_.footprint_of(holder.packed_family);
    if (!measured && holder.packed_family == request_.family) return PackingBound::unmeasured;
    if (!measured) continue;
    const bool run_at_once = state.has_mps && holder.uses_mps && request_.uses_mps;
    load = load.value_or(0) + (run_at_once ? 0 : measured->load_percent);
  }
  if (!load) return PackingBound::none;
  if (*load >= kFullLoad) return PackingBound::load;
  return has_cores() ? PackingBound::none : PackingBound::cores;
}

std::string Packing::explain(DeviceIndex device) const {
  const std::string& id = node_.spec().devices[device].id;
  switch (bound_on(device)) {
    case PackingBound::unmeasured:
      return "waits until the load of the jobs on " + id + " is known";
    case PackingBound::load:
      return "waits for idle time on " + id;
    case PackingBound::cores:
      return "waits for a free core";
    case PackingBound::none:
      break;
  }
  return "";
}

}  // namespace gpuherd
