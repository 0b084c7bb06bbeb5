#pragma once

#include <set>
#include <utility>

#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

// Tells a broken device from broken jobs.
//
// A job's failure is in doubt until the next job on that device has succeeded or lasted. A device
// is suspect once several jobs have failed on it in a row, while those that were queued with them
// run on other devices. It then rests between trials, and one of the failed jobs runs elsewhere as
// a witness. If that succeeds or lasts, the device is unhealthy. If it fails, the jobs were at
// fault.
class HealthTracker {
 public:
  struct Failure {
    const Allocation& allocation;
    std::string reason;
    Time submitted_at{};
    bool could_run_elsewhere = false;
    bool is_followed = false;     // another job waits to take its device
    bool holds_up_sweep = false;  // under `max_running`, so that it should end at once
  };
  // What has become of a job's failures. It takes the place of any earlier ruling.
  struct Ruling {
    std::uint32_t refunded_attempts = 0;
    bool keeps_off = false;           // of the devices that it avoids already
    std::set<Place> witness_against;  // if given, it is to run once more, and not on these
  };
  using Rulings = std::map<AllocationId, Ruling>;

  explicit HealthTracker(Nodes& nodes) : nodes_(nodes) {}

  void on_started(const Allocation& allocation);
  void on_success(const Allocation& allocation, Time now);
  // True if the attempt does not count, since its device is unhealthy.
  bool on_failure(const Failure& failure, Time now);
  // For a fault that the device itself reports, or that a client has proved.
  void on_fault(NodeId node, DeviceIndex device, std::string reason, Time now);
  // Also for a witness that has no other device.
  void forget(AllocationId job);
  // For a failure that says nothing about its device.
  void on_own_fault(AllocationId job);
  void on_node_removed(NodeId node);
  void act_on_deadlines(Time now);
  [[nodiscard]] Time next_deadline() const;

  Rulings take_rulings() { return std::exchange(rulings_, {}); }
  [[nodiscard]] bool is_in_doubt(AllocationId job) const;
  // True if so many attempts have failed in a row there that a retry should wait for other devices.
  [[nodiscard]] bool keeps_failing(const Slot& slot) const;

 private:
  [[nodiscard]] DeviceHealth& health_of(Place place) const {
    return nodes_.at(place.first).device(place.second).health;
  }
  void count_failure(Place place, const Failure& failure, Time now);
  void call_witness(Place place);
  // The devices that the jobs of a streak wait for may have gone.
  void reconsider_all();
  void condemn(DeviceHealth& health, std::string reason, Time now);
  // The failures of its streak stand.
  void end_doubt(DeviceHealth& health);
  void clear(Place place, Time now);

  // When the witness will have run much longer on its new device than any job did on this one.
  [[nodiscard]] Time witness_lasts_at(Place place) const;
  // True if at least as many devices have done well with the jobs of that time as have not.
  [[nodiscard]] bool stands_out(const DeviceHealth& health) const;

  Nodes& nodes_;
  std::set<Place> failing_;  // all on which a job has failed since the last success
  Rulings rulings_;
};

}  // namespace gpuherd
