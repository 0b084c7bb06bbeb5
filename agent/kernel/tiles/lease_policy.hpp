#pragma once

#include "gpuherd/agent/kernel/tiles/kernel_jobs.hpp"

namespace gpuherd {

// When a client gets a device on lease, and when that is taken back.
//
// The scheduler cannot see the jobs in a ring. So a device is leased only while there is nothing to
// decide, which is when all other work for it is short and has the same priority. Once a lease has
// ended, what was left in its ring becomes ordinary jobs.
class LeasePolicy {
 public:
  LeasePolicy(Crew& crew, const KernelJobs& jobs) : crew_(crew), jobs_(jobs) {}

  // For a job that has just succeeded, whole, on that device.
  void offer_lease(const KernelJob& job, DeviceIndex device, Time now);
  void recall_closed_leases(const KernelAccess& access, Time now);
  // Returns the devices that must now be waited for.
  DeviceSet recall_leases_for(const KernelJob& job, const DeviceSet& usable, Time now);

 private:
  [[nodiscard]] bool fits_beside_lease(const KernelJob& job, DeviceIndex device,
                                       std::int32_t priority) const;

  Crew& crew_;
  const KernelJobs& jobs_;
  DeviceSet open_to_leases_;
};

}  // namespace gpuherd
