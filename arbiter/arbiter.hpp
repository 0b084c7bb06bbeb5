#pragma once

#include <utility>

#include "gpuherd/arbiter/grant_round.hpp"
#include "gpuherd/arbiter/reports.hpp"

namespace gpuherd {

// Decides which user's dispatcher gets which devices. It is pure: no I/O, and no clock of its own.
class Arbiter {
 public:
  // What is to outlast a crash.
  struct Memory {
    std::vector<HeldGrant> grants;
    std::map<UserId, double> recent_use;
    std::map<DeviceIndex, std::string> pauses;  // with their reasons
    Time charged_until{};
  };

  Arbiter(std::vector<Device> devices, const ArbiterSettings& settings,
          FairShares::Directory directory, const Memory& memory);

  // Charges for the time up to `now`. It goes before every event.
  void advance(Time now);
  // The clock has been set, and no time has passed.
  void set_clock(Time now);

  void join(ClientId client, UserId uid) { state_.clients[client] = {uid}; }
  // The client's grants go on.
  void leave(ClientId client);
  // Throws for a state that no dispatcher would send.
  void update(ClientId id, QueueState state);
  void end_grant(GrantId grant);
  // For a grant that was brought back, and never taken.
  void suspend_again(GrantId grant);
  void set_paused(DeviceIndex device, std::optional<std::string> reason);
  // These two go around each question to NVML. The sample is null if that has failed.
  void begin_sample() { sampled_claims_ = state_.claims(); }
  void end_sample(const Sample* sample);

  // Returns the grants that it has made, or has brought back from suspension.
  std::vector<GrantId> decide() { return round_.decide(); }
  // The grants that have been made, changed or ended since the last call.
  std::set<GrantId> take_changed() { return std::exchange(state_.changed, {}); }
  [[nodiscard]] ArbiterNews news_for(ClientId id) {
    return gpuherd::news_for(state_, round_.scheduler(), id);
  }
  [[nodiscard]] MachineStatus status() { return machine_status(state_, round_.scheduler()); }

  [[nodiscard]] const std::map<GrantId, HeldGrant>& grants() const { return state_.grants; }
  [[nodiscard]] const std::map<DeviceIndex, std::string>& pauses() const { return state_.pauses; }
  [[nodiscard]] Time now() const { return state_.now; }
  // How far the clock has been set forward in all, or back if this is negative.
  [[nodiscard]] Seconds clock_steps() const { return clock_steps_; }
  FairShares& shares() { return state_.shares; }

 private:
  void check(GrantRequest& request) const;
  [[nodiscard]] std::vector<std::int32_t> pool_owners_among(
      const std::vector<GpuProcess>& processes) const;

  ArbiterState state_;
  GrantRound round_{state_};
  Seconds clock_steps_{};
  ClaimsByDevice sampled_claims_{state_.node->devices.size()};
};

}  // namespace gpuherd
