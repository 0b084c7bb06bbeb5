#pragma once

#include "gpuherd/arbiter/state.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// One decision of the arbiter. It puts all users' requests into the order of their fair-share
// factors, and hands them to a scheduler like the one that a dispatcher has.
class GrantRound {
 public:
  explicit GrantRound(ArbiterState& state);

  // Returns the grants that it has made, or has brought back from suspension.
  std::vector<GrantId> decide();
  // The machine as the decision has left it.
  [[nodiscard]] const Scheduler& scheduler() const { return *scheduler_; }

 private:
  // One job of a request, or one holder.
  struct Contender {
    UserId uid = 0;
    std::int32_t priority = 0;
    double factor = 0;  // of a holder's user without it, or of a job's user before it
    double factor_to_displace = 0;
    ClientId client;
    GrantRequest* asked = nullptr;
    GrantId grant;
    ResourceRequest request;
    std::vector<DeviceIndex> devices;  // that a job may have
  };

  void add_holders(UserId uid, const std::vector<ChargedPart>& all, std::vector<Contender>& to);
  void add_jobs(UserId uid, double held, std::vector<Contender>& to);
  std::vector<std::pair<ClientId, GrantRequest*>> requests_of(UserId uid);
  // Nothing if it cannot be granted.
  [[nodiscard]] std::optional<GrantRequest> grantable_form(ClientId client,
                                                           const GrantRequest& asked) const;
  [[nodiscard]] bool gives_way(const Contender& holder, const Contender& job) const;
  [[nodiscard]] bool is_within_limits(const Contender& job,
                                      const std::vector<DeviceIndex>& devices) const;

  void set_up_scheduler();
  // False if it has granted nothing.
  bool decide_once(std::vector<GrantId>& made);
  void grant(ClientId client, GrantRequest& asked, const std::vector<DeviceIndex>& devices,
             std::vector<GrantId>& made);
  // For an elastic request that could use more. False if there was none to give.
  bool grant_a_free_device(std::vector<GrantId>& made);
  void note_gathered(const std::vector<Contender>& line);
  void settle_ended_gatherings();

  ArbiterState& state_;
  std::vector<Contender> line_;
  // It is made anew each time, since everyone's rank changes with time.
  std::optional<Scheduler> scheduler_;
};

}  // namespace gpuherd
