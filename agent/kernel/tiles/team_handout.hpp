#pragma once

#include "gpuherd/agent/kernel/tiles/kernel_jobs.hpp"

namespace gpuherd {

// What a worker leaves of that much memory for a job's arrays.
std::uint64_t room_beside_worker(std::uint64_t free_bytes, std::uint64_t device_bytes);

// Which workers run a job of steps together. Each gets one tile, of all the rows. They divide those
// among themselves, and if one of them is lost, all start again.
class TeamHandout {
 public:
  TeamHandout(Crew& crew, KernelJobs& jobs) : crew_(crew), jobs_(jobs) {}

  // Reserves the devices that teams wait for.
  void form_teams(KernelAccess& access, Time now);

  [[nodiscard]] bool fits_now(const KernelJob& job) const;
  // True if it fits once this queue's own jobs have ended.
  [[nodiscard]] bool fits_in_time(const KernelJob& job) const;
  // For a job that does not fit now. Nothing if none of those devices could help.
  [[nodiscard]] std::optional<ResourceRequest> request_for(const KernelJob& job,
                                                           const DeviceSet& devices) const;
  [[nodiscard]] std::string explain(const KernelJob& job) const;

 private:
  // By device, with 0 for those that are not among `devices`.
  [[nodiscard]] std::vector<std::uint64_t> rooms_now(const KernelRequest& request,
                                                     const DeviceSet& devices) const;
  [[nodiscard]] std::vector<DeviceIndex> choose_team(const KernelRequest& job,
                                                     const DeviceSet& usable) const;
  [[nodiscard]] std::vector<DeviceIndex> choose_team_for(const KernelJob& job,
                                                         DeviceSet usable) const;
  void start_team(KernelJob& job, const std::vector<DeviceIndex>& members, Time now);

  Crew& crew_;
  KernelJobs& jobs_;
};

}  // namespace gpuherd
