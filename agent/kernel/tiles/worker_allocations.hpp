#pragma once

#include "gpuherd/agent/kernel/tiles/team_handout.hpp"
#include "gpuherd/scheduler/nested_scheduler.hpp"

namespace gpuherd {

// A worker has a context only on a device where it has an allocation. That is a guest, with the
// rank of the first job that could use the device. While the worker is in a team, it is an ordinary
// allocation of the team's memory.
class WorkerAllocations {
 public:
  WorkerAllocations(Crew& crew, const KernelJobs& jobs, const TeamHandout& teams)
      : crew_(crew), jobs_(jobs), teams_(teams) {}

  // Before a decision. It renews the allocations, and returns requests for more.
  std::vector<NestedScheduler::RankedRequest> update(const DecisionContext& context);
  // After it. It ends the idle workers whose allocations are revoked.
  KernelAccess settle(const DecisionContext& context);

  // True if some job waits that could use the device.
  [[nodiscard]] bool is_wanted(DeviceIndex device) const {
    return device < demand_.size() && demand_[device];
  }
  [[nodiscard]] Time next_deadline() const { return next_deadline_; }

 private:
  [[nodiscard]] DeviceSet paused(const DecisionContext& context) const;
  [[nodiscard]] DeviceSet in_service() const;
  void note_demand(const KernelQueue::Entry& job, const DeviceSet& devices, Time now);
  void end_team_allocation(DeviceIndex device);
  [[nodiscard]] bool has_grant_of(DeviceIndex device, Claim claim) const;
  void renew(DeviceIndex device, const DecisionContext& context);
  void release(DeviceIndex device);
  [[nodiscard]] bool is_within_reach(const ResourceRequest& request) const;
  void request_missing(std::vector<NestedScheduler::RankedRequest>& requests) const;

  Crew& crew_;
  const KernelJobs& jobs_;
  const TeamHandout& teams_;
  std::vector<std::optional<Rank>> demand_;  // by device
  std::vector<Time> needed_at_;
  DeviceSet for_team_;  // the devices that the first team asks for
  Time next_deadline_ = Time::max();
};

}  // namespace gpuherd
