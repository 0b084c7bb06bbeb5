#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/common/wire/monitor_protocol.hpp"
#include "gpuherd/dispatcher/placement/device_booking.hpp"
#include "gpuherd/dispatcher/placement/tile_scheduler.hpp"
#include "gpuherd/dispatcher/placement/waiting_line.hpp"

namespace gpuherd {

// Places commands on devices in order of rank. One that does not fit claims the devices that it is
// waiting for, so that later jobs cannot starve it, and leaves them all others. Commands
// that could neither start nor claim anything are never looked at.
class CommandScheduler {
 public:
  CommandScheduler(const std::vector<DeviceSpec>& devices, SchedulerLimits limits,
                   TileScheduler& kernels, Decisions& decisions);

  void add(WorkId job, Rank rank, const CommandRequest& request);
  void withdraw(Rank rank, const CommandRequest& request);
  // For a command that an earlier dispatcher started.
  void adopt(WorkId job, const CommandRequest& request, const std::vector<DeviceIndex>& devices);
  void release(WorkId job);

  void set_usage(DeviceIndex device, const DeviceUsage& usage) {
    bookings_[device].set_usage(usage);
  }
  void set_distances(Distances distances) { distances_ = std::move(distances); }

  void start_without_devices();
  // With `may_start` false, commands only keep their places. `waiters` are running commands that
  // wait for other jobs.
  void place(KernelAccess& access, bool may_start, const std::set<WorkId>& waiters);
  void bar_kernels(KernelAccess& access) const;

  [[nodiscard]] bool has_commands_for_devices() const { return !lines_.empty(); }
  [[nodiscard]] const DeviceBooking& booking(DeviceIndex device) const { return bookings_[device]; }
  // What is left for others for as long as some commands run.
  struct Room {
    std::vector<DeviceBooking> devices;
    std::set<std::uint32_t> full_depths;

    [[nodiscard]] bool admits(const CommandRequest& request) const;
    [[nodiscard]] bool admits(const KernelRequest& request) const;
  };
  [[nodiscard]] Room room_beside(const std::set<WorkId>& running) const;

 private:
  struct Grant {
    std::vector<DeviceIndex> devices;
    std::optional<std::uint64_t> memory;
    std::uint32_t depth = 0;
  };

  // Commands without devices. Each depth has cores of its own, so that those that wait for jobs
  // that they have submitted cannot keep them from starting.
  struct Pool {
    std::map<Rank, WorkId> waiting;
    std::uint32_t running = 0;
  };

  // The devices for a command, and whether they are ready for it.
  struct Choice {
    std::vector<DeviceIndex> devices;
    bool ready = false;
  };

  struct Waiting {
    Rank rank;
    WorkId job;
    CommandRequest request;
  };
  using IsOffered = std::function<bool(DeviceIndex, std::optional<std::uint64_t> memory)>;

  // The first command that is offered as many devices as it needs.
  [[nodiscard]] std::optional<Waiting> next_with_devices(std::optional<Rank> after,
                                                         const IsOffered& is_offered) const;
  Choice choose(const CommandRequest& request, std::vector<DeviceIndex> offered);
  void start(WorkId job, const CommandRequest& request, std::vector<DeviceIndex> devices);

  const std::vector<DeviceSpec>& devices_;
  SchedulerLimits limits_;
  TileScheduler& kernels_;
  Decisions& decisions_;
  std::vector<DeviceBooking> bookings_;
  Distances distances_;

  std::map<CommandRequest, WaitingLine> lines_;  // by the request, with any claim as 0
  std::map<std::uint32_t, Pool> pools_;
  std::unordered_map<WorkId, Grant> grants_;
};

}  // namespace gpuherd
