#include "gpuherd/agent/node/usage_reports.hpp"

#include <algorithm>

#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {

// That of a job which has its card alone shows whether it could share it.
bool UsageReports::needs_footprint(const RunningCommand& command) const {
  const Allocation* allocation = node_.find(command.work);
  return allocation != nullptr && !allocation->warm_until && !command.devices.empty() &&
         (allocation->packed_family != 0 || !allocation->slot.memory);
}

std::vector<std::int32_t> UsageReports::begin_sample(std::span<const RunningCommand> commands) {
  std::map<WorkId, Watched> before = std::exchange(watched_, {});
  std::vector<std::int32_t> keepers;
  for (const RunningCommand& command : commands) {
    Watched& watched = watched_[command.work] = before[command.work];
    if (watched.attempt != command.attempt.number) watched = {command.attempt.number};
    watched.timed_as.reset();
    if (watched.meter.has_settled() || command.keeper_pid == 0 || !needs_footprint(command))
      continue;
    watched.timed_as = keepers.size();
    keepers.push_back(command.keeper_pid);
  }
  return keepers;
}

void UsageReports::check_mps(const RunningCommand& command, Watched& watched,
                             const Account& account) {
  // NVML's lists are read one after the other, so a process that ends may be in only one.
  constexpr std::uint32_t kSamplesToBeSure = 4;
  if (!command.is_for_mps || watched.samples_outside_mps == kSamplesToBeSure) return;
  watched.samples_outside_mps = account.keepers_outside_mps.contains(command.keeper_pid)
                                    ? watched.samples_outside_mps + 1
                                    : 0;
  if (watched.samples_outside_mps == kSamplesToBeSure)
    events_.report(
        AttemptProgressed{.attempt = {command.work, command.attempt.number},
                          .warnings = {without_mps("a process of it has not become a client")}});
}

void UsageReports::report(DeviceIndex device, const Sample& sample, const Account& account,
                          std::span<const RunningCommand> commands, Time now) {
  const DeviceBooking& booking = node_.booking(device);
  const std::optional<std::uint32_t> card_load = sample.devices[device]->load_percent;
  const bool is_alone =
      booking.jobs() == 1 && booking.claimed_by_others() == 0 && !account.usage.in_use;
  CardOverdrawn overdrawn{node_.id(), device, booking.overdraft()};
  for (const RunningCommand& command : commands) {
    const auto used = account.bytes_by_keeper.find(command.keeper_pid);
    const auto load = account.load_by_keeper.find(command.keeper_pid);
    UsageSeen seen{.attempt = {command.work, command.attempt.number},
                   .device = device,
                   .bytes = used != account.bytes_by_keeper.end() ? used->second : 0};
    if (load != account.load_by_keeper.end()) seen.load_percent = load->second;
    if (is_alone) seen.load_percent = card_load;

    Watched& watched = watched_[command.work];
    std::optional<Footprint> settled;
    const bool is_its_first = !command.devices.empty() && command.devices[0] == device;
    if (is_its_first) check_mps(command, watched, account);
    if (is_its_first && needs_footprint(command)) {
      settled = watched.meter.add(
          {now, seen.bytes, seen.load_percent ? seen.load_percent : card_load,
           watched.timed_as ? sample.cpu_times.at(*watched.timed_as) : Seconds()});
      seen.footprint = watched.meter.so_far();
    }
    if (used == account.bytes_by_keeper.end()) continue;
    events_.report(seen);
    if (settled) events_.report(AttemptProgressed{.attempt = seen.attempt, .footprint = settled});
    if (std::ranges::count(command.devices, device) > 0 && command.memory &&
        seen.bytes > *command.memory)
      overdrawn.excesses.emplace_back(seen.attempt, seen.bytes - *command.memory);
  }
  if (overdrawn.bytes > 0) events_.report(std::move(overdrawn));
}

}  // namespace gpuherd
