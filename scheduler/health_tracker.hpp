// Tells a broken device from broken jobs.
//
// A device is suspect once several jobs of a family have failed on it in a row, while like jobs on
// other devices have not. It then rests, and takes only a trial job now and then. It is unhealthy
// once one of those jobs has succeeded elsewhere, or once it fails a trial after like jobs have. A
// success on it, or a like failure on a device that works, clears it.
#pragma once

#include <set>

#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

inline constexpr std::uint32_t kFailuresToSuspect = 3;

class HealthTracker {
 public:
  struct Outcome {
    JobId job;
    const Allocation& allocation;
    bool has_succeeded = false;
    std::string reason;
    Time submitted_at{};
    bool has_other_devices = false;  // that it could have run on
  };
  // The attempts that a device has spoiled, by their jobs. A job is there once for each.
  using Spoiled = std::vector<JobId>;

  explicit HealthTracker(Nodes& nodes) : nodes_(nodes) {}

  void on_started(const Allocation& allocation);
  Spoiled on_ended(const Outcome& outcome, Time now);
  // For a fault that the device itself reports, or that a client has proved.
  Spoiled on_fault(NodeId node, DeviceIndex device, std::string reason, Time now);
  void on_node_removed(NodeId node);

  // Opens the devices whose rest is over, and clears those whose trial has lasted.
  void act_on_deadlines(Time now);
  [[nodiscard]] Time next_deadline() const;
  // The jobs that have failed on a suspect device.
  [[nodiscard]] std::set<JobId> failures_in_doubt() const;

 private:
  using Place = std::pair<NodeId, DeviceIndex>;

  [[nodiscard]] DeviceState& state_of(Place place) const {
    return nodes_.at(place.first).device(place.second);
  }
  void on_success(const Outcome& outcome, Time now, Spoiled& spoiled);
  void on_failure(const Outcome& outcome, Time now, Spoiled& spoiled);
  void count_failure(Place place, const Outcome& outcome, Time now, Spoiled& spoiled);
  // True if some device has no failures, and runs a job of that family or has last finished one.
  [[nodiscard]] bool has_witness(std::uint64_t family) const;
  void condemn(Place place, std::string reason, Spoiled& spoiled);
  void rest(Place place, Time now);
  void clear(Place place);

  Nodes& nodes_;
  std::set<Place> failing_;  // all whose health is not as new
  // Some of their jobs are known to fail by themselves, so it takes more failures to suspect a
  // device.
  std::set<std::uint64_t> unreliable_families_;
};

}  // namespace gpuherd
