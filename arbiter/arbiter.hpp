// Decides which user's dispatcher gets which devices. It is pure: no I/O, and no clock of its own.
// Its times count from 1970.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "gpuherd/agent/devices/usage.hpp"
#include "gpuherd/arbiter/fair_shares.hpp"
#include "gpuherd/dispatcher/placement/placement.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {

using ClientId = Id<struct ClientTag>;

class Arbiter {
 public:
  struct Grant : Granted {
    UserId uid = 0;
    Time since{};
    ClientId client;  // 0 while its dispatcher is not connected
    GrantUse use;     // as that has last told it
    bool is_asked_to_leave = false;
  };

  // What is to outlast a crash.
  struct Memory {
    std::vector<Grant> grants;
    std::map<UserId, double> recent_use;
    std::map<DeviceIndex, std::string> pauses;  // with their reasons
    Time charged_until{};
  };

  Arbiter(std::vector<DeviceSpec> devices, ArbiterSettings settings,
          FairShares::Directory directory, const Memory& memory);

  // Charges for the time up to `now`. It goes before every event.
  void advance(Time now);

  // The clock has been set, and no time has passed.
  void set_clock(Time now);
  void join(ClientId client, UserId uid) { clients_[client] = {uid}; }
  // Its grants go on.
  void leave(ClientId client);
  // Throws for a state that no dispatcher would send.
  void update(ClientId id, QueueState state);
  void end_grant(GrantId grant);
  // For one that was brought back, and never taken.
  void suspend_again(GrantId grant);
  void set_paused(DeviceIndex device, std::optional<std::string> reason);
  // Around each question to NVML. Null if that has failed.
  void begin_sample() { sampled_claims_ = claims(); }
  void end_sample(const Sample* sample);

  // Returns the grants that it has made, or has brought back from suspension.
  std::vector<GrantId> decide();
  // Those that have been made, changed or ended since the last call.
  std::set<GrantId> take_changed() { return std::exchange(changed_, {}); }

  [[nodiscard]] bool has_wishes() const;
  // As of the last decision.
  [[nodiscard]] Standing standing_of(ClientId id);
  [[nodiscard]] MachineStatus status();
  [[nodiscard]] const std::map<GrantId, Grant>& grants() const { return grants_; }
  [[nodiscard]] const std::map<DeviceIndex, std::string>& pauses() const { return pauses_; }
  [[nodiscard]] Time now() const { return now_; }
  // How far the clock has been set forward in all, or back if this is negative.
  [[nodiscard]] Seconds clock_steps() const { return clock_steps_; }
  FairShares& shares() { return shares_; }

 private:
  struct Client {
    UserId uid = 0;
    QueueState state;
    std::uint64_t grants_sent = 0;
  };

  // A program that was started without gpuherd.
  struct Outsider {
    GpuProcess process;
    Time since{};
  };

  // A device that anyone holds is charged in full, and split by what its holders claim.
  struct Part {
    UserId uid = 0;
    const std::string* name = nullptr;
    GrantId grant;  // 0 for an outsider
    double devices = 0;
  };

  // One job of a wish, or one holder, in a decision.
  struct Contender {
    UserId uid = 0;
    std::int32_t priority = 0;
    double standing = 0;  // of a holder's user without it; of a job's user before it
    double standing_to_displace = 0;
    ClientId client;
    Wish* wish = nullptr;
    GrantId grant;
    CommandRequest request;
  };

  using Claims = std::vector<std::map<UserId, std::uint64_t>>;  // by device

  void check(Wish& wish) const;
  [[nodiscard]] Claims claims() const;
  [[nodiscard]] std::vector<std::int32_t> pool_owners_among(
      const std::vector<GpuProcess>& processes) const;
  [[nodiscard]] std::vector<Part> parts() const;
  // Suspended grants hold none.
  [[nodiscard]] DeviceSet devices_held(const std::function<bool(const Grant&)>& counts) const;
  [[nodiscard]] DeviceSet devices_of(UserId uid) const;
  [[nodiscard]] bool may_have_more_grants(UserId uid) const;
  [[nodiscard]] bool is_within_limits(const Contender& job,
                                      const std::vector<DeviceIndex>& devices) const;

  void add_holders(UserId uid, const std::vector<Part>& all, std::vector<Contender>& to);
  std::vector<std::pair<ClientId, Wish*>> wishes_of(UserId uid);
  // Nothing if that wish cannot be granted.
  [[nodiscard]] std::optional<CommandRequest> request_of(ClientId client, const Wish& wish) const;
  void add_jobs(UserId uid, double held, std::vector<Contender>& to);
  // False if it has granted nothing.
  bool decide_once(std::vector<GrantId>& made);
  void set_up_placement();
  void note_gathered(const std::vector<Contender>& line);
  void settle_ended_gatherings();
  void grant(ClientId client, Wish& wish, const std::vector<DeviceIndex>& devices,
             std::vector<GrantId>& made);
  // To workers that could use more. False if there was none to give.
  bool grant_a_free_device(std::vector<GrantId>& made);

  [[nodiscard]] bool is_wished_for(DeviceIndex device, ClientId except = {}) const;
  [[nodiscard]] GrantNews::Demand demand_for(const Grant& grant) const;
  [[nodiscard]] std::string why_paused() const;
  [[nodiscard]] std::string why_waiting(UserId uid, const Wish& wish);

  std::vector<DeviceSpec> devices_;
  ArbiterSettings settings_;
  FairShares shares_;
  Time now_;
  Seconds clock_steps_{};
  GrantId last_grant_;
  std::map<ClientId, Client> clients_;
  std::map<GrantId, Grant> grants_;
  std::set<GrantId> changed_;
  std::map<DeviceIndex, std::string> pauses_;
  std::map<UserId, std::uint32_t> gathered_;  // empty devices that others wait for
  Claims sampled_claims_;
  Claims excess_bytes_;
  std::vector<DeviceUsage> usage_;
  std::vector<std::vector<Outsider>> outsiders_;
  Distances distances_;
  // Made anew for each decision, since everyone's rank changes with time.
  std::unique_ptr<Placement> placement_;
};

}  // namespace gpuherd
