#pragma once

#include <set>

#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

// Tells a broken device from broken jobs.
//
// A device is suspect once several jobs have failed on it in a row, while those that were queued
// with them run on other devices. It then rests, and takes only a trial job now and then. It is
// unhealthy once one of the failed jobs has succeeded elsewhere, or once it fails a trial after
// other devices have got through several jobs of the same submission. A trial that succeeds or
// lasts clears it.
class HealthTracker {
 public:
  struct Outcome {
    JobId job;
    const Allocation& allocation;
    bool has_succeeded = false;
    std::string reason;
    Time submitted_at{};
    bool could_run_elsewhere = false;
    bool is_queue_empty = false;  // so that no further job will tell anything about a device
  };
  // The attempts that are not to count, by their jobs. A job is there once for each.
  using Refunds = std::vector<JobId>;

  explicit HealthTracker(Nodes& nodes) : nodes_(nodes) {}

  void on_started(const Allocation& allocation);
  Refunds on_ended(const Outcome& outcome, Time now);
  // For a fault that the device itself reports, or that a client has proved.
  Refunds on_fault(NodeId node, DeviceIndex device, std::string reason, Time now);
  void on_node_removed(NodeId node);

  // Opens the devices whose rest is over, and clears those whose trial has lasted.
  void act_on_deadlines(Time now);
  [[nodiscard]] Time next_deadline() const;

  // The jobs whose failure may yet turn out to be their device's.
  // With `next_job_will_tell`, also those on a device that is not suspect yet.
  [[nodiscard]] std::set<JobId> failures_in_doubt(bool next_job_will_tell) const;

 private:
  using Place = std::pair<NodeId, DeviceIndex>;

  [[nodiscard]] DeviceHealth& health_of(Place place) const {
    return nodes_.at(place.first).device(place.second).health;
  }
  void on_success(const Outcome& outcome, Time now, Refunds& refunds);
  void weigh_success_elsewhere(Place place, const Outcome& outcome, Time now, Refunds& refunds);
  void send_probe(const Outcome& outcome, Refunds& refunds);
  void on_failure(const Outcome& outcome, Time now, Refunds& refunds);
  void count_failure(Place place, const Outcome& outcome, Time now, Refunds& refunds);
  // True if at least as many devices have done well with the jobs of that time as have not.
  [[nodiscard]] bool stands_out(const DeviceHealth& health) const;
  // True while a job runs that has started during that streak.
  [[nodiscard]] bool has_contemporary(const DeviceHealth& health) const;
  // True if another device runs a job of the same submission as the streak's latest.
  [[nodiscard]] bool has_sibling_elsewhere(Place place) const;
  void clear(Place place, Time now);

  Nodes& nodes_;
  std::set<Place> failing_;  // all on which a job has failed since the last success
};

}  // namespace gpuherd
