// CommandScheduler: which free device costs the waiting jobs least, and when a taken one is free.
#include <algorithm>

#include "gpuherd/dispatcher/placement/command_scheduler.hpp"

namespace gpuherd {

Time CommandScheduler::free_by(DeviceIndex device, std::optional<std::uint64_t> memory) const {
  std::vector<WorkId> holders = holders_on_[device];
  std::ranges::sort(holders, {}, [&](WorkId holder) { return holdings_.at(holder).ends_by; });
  DeviceBooking booking = bookings_[device];
  Time time = Time::min();
  for (auto holder = holders.begin(); holder != holders.end() && !booking.fits_now(memory);
       ++holder) {
    booking.release(holdings_.at(*holder).memory);
    time = holdings_.at(*holder).ends_by;
  }
  return booking.fits_now(memory) ? time : Time::max();
}

std::vector<CommandScheduler::Regret> CommandScheduler::regrets(
    const CommandRequest& request, const std::vector<DeviceIndex>& choices) const {
  std::vector<Regret> found(devices_.size());
  if (!limits_.plans_ahead) return found;
  for (const auto& [others, line] : lines_) {
    DeviceSet usable;
    for (const DeviceIndex device : others.devices) usable.set(device);
    const bool is_choosier =
        !std::ranges::all_of(choices, [&](DeviceIndex device) { return usable[device]; });
    const std::uint64_t largest = line.largest_claim();
    for (const DeviceIndex device : choices) {
      if (!usable[device]) continue;
      found[device].choosier_lines += is_choosier ? 1 : 0;
      if (!request.memory || bookings_[device].jobs() > 0) continue;
      found[device].spoils_empty_device |=
          !others.memory ||
          (largest > *request.memory && !bookings_[device].fits_now(largest + *request.memory));
    }
  }
  return found;
}

// Such a card is worth keeping for a job that has not come yet.
bool CommandScheduler::is_last_of_the_largest(DeviceIndex device) const {
  const std::uint64_t size = devices_[device].memory_bytes;
  bool has_busy_peer = false;
  for (DeviceIndex other = 0; other < devices_.size(); ++other) {
    // Cards of one model differ by a few MiB.
    if (other == device || devices_[other].memory_bytes < size - (size / 8)) continue;
    if (bookings_[other].jobs() == 0 || devices_[other].memory_bytes > size + (size / 8))
      return false;
    has_busy_peer = true;
  }
  return has_busy_peer && bookings_[device].jobs() == 0;
}

void CommandScheduler::sort_best_first(const CommandRequest& request,
                                       std::vector<DeviceIndex>& devices) const {
  if (devices.size() < 2) return;
  const std::vector<Regret> regret = regrets(request, devices);
  DeviceSet worth_keeping;
  DeviceSet lacks_cpus;
  for (const DeviceIndex device : devices) {
    worth_keeping[device] = limits_.plans_ahead && request.memory && is_last_of_the_largest(device);
    lacks_cpus[device] = !host_.has_cpus_near(device, request.host.cpus / request.gpus);
  }
  std::ranges::stable_sort(devices, {}, [&](DeviceIndex device) {
    const std::uint64_t foreign = bookings_[device].foreign_bytes();
    return std::tuple(regret[device].choosier_lines, regret[device].spoils_empty_device,
                      bookings_[device].jobs(), foreign > devices_[device].memory_bytes / 4,
                      worth_keeping.test(device), lacks_cpus.test(device),
                      -devices_[device].peak_gflops, foreign / (256 * kMiB),
                      kernels_.worker(device).has_context());
  });
}

}  // namespace gpuherd
