#pragma once

#include <set>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/placement/command_scheduler.hpp"
#include "gpuherd/dispatcher/placement/node_scheduler.hpp"
#include "gpuherd/dispatcher/placement/tile_scheduler.hpp"

namespace gpuherd {

// Shares the devices between commands and the tiles of kernel jobs. It knows only the jobs that are
// ready to run, and nothing of their lives.
class Placement {
 public:
  using Hold = CommandScheduler::Hold;

  Placement(std::vector<DeviceSpec> devices, const SchedulerLimits& limits);
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  ~Placement() = default;

  void add(WorkId job, Rank rank, const Needs& needs);
  // A job that has not started.
  void withdraw(WorkId job, Rank rank, const Needs& needs, Time now);
  void release(WorkId job, const Needs& needs, bool began, Time now);
  void set_paused(bool whole_queue, const DeviceSet& devices);

  // `waiters` are running commands that wait for other jobs. Replaces what `decisions` holds.
  void decide(Time now, Hold hold, const std::set<WorkId>& waiters, Decisions& decisions);

  [[nodiscard]] std::optional<Time> next_deadline() const;
  // Without its name.
  [[nodiscard]] GrantUse use_of(const GrantBook::Grant& grant) const;
  // The first in rank of those that wait.
  [[nodiscard]] std::vector<WorkId> first_in_line(std::size_t most) const;
  // Whether a command could have it once our own jobs have left it.
  [[nodiscard]] bool is_in_prospect(DeviceIndex device, std::optional<std::uint64_t> memory) const;
  // Empty if nothing keeps it from the devices.
  [[nodiscard]] std::string why_waiting(const Needs& needs, bool has_begun,
                                        const std::string& why_usage_is_unknown = "") const;
  // Nothing for a job that is not known to have steps.
  [[nodiscard]] std::optional<std::string> why_team_waits(WorkId job) const;

  [[nodiscard]] bool is_paused() const { return queue_paused_; }
  [[nodiscard]] const std::vector<DeviceSpec>& devices() const { return devices_; }
  TileScheduler& kernels() { return kernels_; }
  CommandScheduler& commands() { return commands_; }
  NodeScheduler& nodes() { return nodes_; }
  GrantBook& grants() { return grants_; }
  [[nodiscard]] const GrantBook& grants() const { return grants_; }
  [[nodiscard]] const TileScheduler& kernels() const { return kernels_; }
  [[nodiscard]] const CommandScheduler& commands() const { return commands_; }
  [[nodiscard]] const NodeScheduler& nodes() const { return nodes_; }

 private:
  [[nodiscard]] std::optional<Obstacle> obstacle(const Needs& needs, bool has_begun,
                                                 DeviceIndex device) const;
  [[nodiscard]] std::string why_no_device(const Needs& needs, bool has_begun) const;

  void tell_bookings_of_grants();
  void bar_workers_without_grant(KernelAccess& access);
  [[nodiscard]] bool is_open_to(Rank rank, DeviceIndex device, const KernelAccess& access) const;
  void update_worker_grants(const KernelAccess& access, Time now);
  [[nodiscard]] Wish wish_of_team(const KernelQueue::Entry& job, const KernelAccess& access) const;
  // The devices whose grants fulfil that wish. None if they are too few.
  DeviceSet granted_to_workers(const Wish& wish);
  void keep_or_give_back(DeviceIndex device, bool is_wanted, Time now);
  // Whether nothing but this queue's workers is in its way.
  [[nodiscard]] bool is_within_reach(const Wish& wish) const;

  std::vector<DeviceSpec> devices_;
  Decisions decisions_;
  GrantBook grants_;
  std::vector<DeviceBooking> bookings_;
  TileScheduler kernels_;
  CommandScheduler commands_;
  NodeScheduler nodes_{decisions_};
  bool queue_paused_ = false;
  bool is_team_next_ = false;  // so that workers with tiles are to give up their grants
  DeviceSet paused_devices_;
};

}  // namespace gpuherd
