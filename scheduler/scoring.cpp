#include "gpuherd/scheduler/scoring.hpp"

#include <tuple>

#include "gpuherd/scheduler/closest_devices.hpp"
#include "gpuherd/scheduler/health_tracker.hpp"
#include "gpuherd/scheduler/reservations.hpp"

namespace gpuherd {
namespace {

// How much the waiting requests would miss a device.
struct OpportunityCost {
  std::uint32_t choosier_lines = 0;  // that can use it, and not all of the other choices
  bool spoils_empty_device = false;
};

std::vector<OpportunityCost> opportunity_costs(const Node& node, Claim claim,
                                               const std::vector<DeviceIndex>& choices,
                                               const WaitingRequests& waiting) {
  std::vector<OpportunityCost> costs(node.device_count());
  for (const auto& [others, line] : waiting.lines()) {
    const auto match = line.matches.find(node.id());
    if (match == line.matches.end() || others.is_elastic) continue;
    const std::uint64_t largest = line.entries.largest_claim();
    DeviceSet usable;
    for (const DeviceIndex device : match->second.devices)
      usable[device] = largest <= node.booking(device).memory_bytes();
    const bool is_choosier =
        !std::ranges::all_of(choices, [&](DeviceIndex device) { return usable[device]; });
    const bool needs_whole_devices = !others.memory && !others.learns_memory;
    for (const DeviceIndex device : choices) {
      if (!usable[device]) continue;
      costs[device].choosier_lines += is_choosier ? 1 : 0;
      if (!claim || node.booking(device).jobs() > 0) continue;
      costs[device].spoils_empty_device |=
          needs_whole_devices ||
          (largest > *claim && !node.booking(device).fits_now(largest + *claim));
    }
  }
  return costs;
}

// Such a card is worth keeping for a job that has not come yet.
bool is_last_of_the_largest(const Node& node, DeviceIndex device) {
  const std::uint64_t size = node.booking(device).memory_bytes();
  bool has_busy_peer = false;
  for (DeviceIndex other = 0; other < node.device_count(); ++other) {
    const DeviceBooking& peer = node.booking(other);
    // Cards of one model differ by a few MiB.
    if (other == device || peer.memory_bytes() < size - (size / 8)) continue;
    if (peer.jobs() == 0 || peer.memory_bytes() > size + (size / 8)) return false;
    has_busy_peer = true;
  }
  return has_busy_peer && node.booking(device).jobs() == 0;
}

void sort_best_first(const Node& node, const Candidate& candidate,
                     std::vector<DeviceIndex>& devices, const WaitingRequests& waiting,
                     bool plans_ahead) {
  const ResourceRequest& request = candidate.request;
  const std::vector<OpportunityCost> costs =
      plans_ahead ? opportunity_costs(node, request.memory, devices, waiting)
                  : std::vector<OpportunityCost>(node.device_count());
  DeviceSet worth_keeping;
  DeviceSet lacks_cpus;
  for (const DeviceIndex device : devices) {
    worth_keeping[device] = plans_ahead && request.memory && is_last_of_the_largest(node, device);
    lacks_cpus[device] =
        !node.host().has_cpus_near(device, request.host[Resource::cores] / request.devices);
  }
  std::ranges::stable_sort(devices, {}, [&](DeviceIndex device) {
    const DeviceState& state = node.device(device);
    const std::uint64_t foreign = state.booking.foreign_bytes();
    return std::tuple(costs[device].choosier_lines, costs[device].spoils_empty_device,
                      state.booking.jobs(), foreign > state.booking.memory_bytes() / 4,
                      worth_keeping.test(device), lacks_cpus.test(device),
                      -node.spec().devices[device].view().peak_gflops(), state.health.has_failed(),
                      foreign / (256 * kMiB), state.guest != nullptr);
  });
}

}  // namespace

bool has_bad_record(const DeviceState& device, const Candidate& candidate, Time now) {
  constexpr std::chrono::minutes kLately{5};
  const DeviceHealth& health = device.health;
  return device.is_contested || health.latest_failure == candidate.owner ||
         (health.failed_attempts >= 2 && now - kLately < health.failed_at) ||
         health.verdict != DeviceHealth::Verdict::healthy;
}

std::vector<DeviceIndex> best_devices(const Node& node, const Candidate& candidate,
                                      std::vector<DeviceIndex> free, const WaitingRequests& waiting,
                                      const SchedulerPolicy& policy) {
  const std::uint32_t count = candidate.request.devices;

  if (free.size() > 1 && !candidate.line->matches.at(node.id()).in_order_of_preference) {
    sort_best_first(node, candidate, free, waiting, policy.plans_ahead);
    return closest_devices(free, count, node.distances());
  }
  free.resize(count);
  return free;
}

std::vector<DeviceIndex> soonest_free(const Node& node, const ResourceRequest& request,
                                      std::vector<DeviceIndex> offered,
                                      const SchedulerPolicy& policy) {
  std::vector<Time> free_at(node.device_count());
  for (const DeviceIndex device : offered)
    free_at[device] = policy.plans_ahead ? free_by(node, device, request.memory) : Time::max();
  std::ranges::stable_sort(offered, {}, [&](DeviceIndex device) {
    const DeviceBooking& booking = node.booking(device);
    return std::tuple(!booking.fits_now(request.memory), booking.jobs(), free_at[device],
                      !booking.is_held_alone());
  });
  offered.resize(request.devices);
  return offered;
}

}  // namespace gpuherd
