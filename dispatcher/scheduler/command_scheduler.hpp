#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/common/wire/monitor_protocol.hpp"
#include "gpuherd/dispatcher/scheduler/device_booking.hpp"
#include "gpuherd/dispatcher/scheduler/tile_scheduler.hpp"

namespace gpuherd {

// Places commands on devices in order of rank. One that does not fit claims the devices that it is
// waiting for, so that later jobs cannot starve it, and leaves them all others. Commands with equal
// requests form a line, and only the heads of lines are ever looked at.
class CommandScheduler {
 public:
  CommandScheduler(const std::vector<DeviceSpec>& devices, SchedulerLimits limits,
                   TileScheduler& kernels, Decisions& decisions);

  void add(JobId job, Rank rank, const CommandRequest& request);
  void withdraw(Rank rank, const CommandRequest& request);
  // For a command that an earlier dispatcher started.
  void adopt(JobId job, const CommandRequest& request, const std::vector<DeviceIndex>& devices);
  void release(JobId job);

  void set_usage(DeviceIndex device, const DeviceUsage& usage) {
    bookings_[device].set_usage(usage);
  }
  void set_distances(Distances distances) { distances_ = std::move(distances); }

  void start_without_devices();
  // With `may_start` false, commands only keep their places.
  void place(KernelAccess& access, bool may_start);
  void bar_kernels(KernelAccess& access) const;

  [[nodiscard]] bool has_commands_for_devices() const { return !heads_.empty(); }
  [[nodiscard]] const DeviceBooking& booking(DeviceIndex device) const { return bookings_[device]; }
  // Empty if nothing of the commands that run is in its way.
  [[nodiscard]] std::string obstacle(DeviceIndex device, const CommandRequest& request) const;

 private:
  using Line = std::map<Rank, JobId>;
  using Lines = std::map<CommandRequest, Line>;

  struct Grant {
    std::vector<DeviceIndex> devices;
    std::optional<std::uint64_t> memory;
  };

  // The devices for a command, and whether they are ready for it.
  struct Choice {
    std::vector<DeviceIndex> devices;
    bool ready = false;
  };

  Choice choose(const CommandRequest& request, std::vector<DeviceIndex> offered);
  void start(JobId job, const CommandRequest& request, std::vector<DeviceIndex> devices);

  const std::vector<DeviceSpec>& devices_;
  SchedulerLimits limits_;
  TileScheduler& kernels_;
  Decisions& decisions_;
  std::vector<DeviceBooking> bookings_;
  Distances distances_;

  Lines lines_;
  std::map<Rank, Lines::iterator> heads_;
  Line without_devices_;
  std::uint32_t running_without_devices_ = 0;
  std::unordered_map<JobId, Grant> grants_;
};

}  // namespace gpuherd
