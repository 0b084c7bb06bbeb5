#pragma once

#include <map>

#include "gpuherd/model/protocols/arbiter_protocol.hpp"
#include "gpuherd/model/scheduling/allocation.hpp"

namespace gpuherd {

// What the arbiter has last said, with the devices by the node's own indices.
struct Arbitration {
  DeviceSet shared;  // the devices that need a grant; none without an arbiter
  ArbiterNews news;
  std::vector<Granted> granted;  // since the last time
  bool is_up = true;
};

// What the arbiter has granted to this dispatcher, and what it is to be asked for.
class GrantBook {
 public:
  using Demand = GrantNews::Demand;

  struct Grant : Granted {
    AllocationId holder;  // 0 for a spare one
    Demand demand = Demand::none;
    bool is_fresh = true;       // no job has had it since the arbiter made it
    bool is_inherited = false;  // only a keeper has it, so it cannot be passed on
    bool is_suspended = false;
    bool is_needed = false;     // by a job that is about to start
    bool is_outranked = false;  // its guest is in the way of an earlier request

    [[nodiscard]] bool covers(std::optional<std::uint64_t> claim) const {
      return memory.value_or(UINT64_MAX) >= claim.value_or(UINT64_MAX);
    }
  };

  void update(const Arbitration& arbitration);
  void inherit(GrantId grant, AllocationId holder);

  [[nodiscard]] const DeviceSet& shared() const { return shared_; }
  [[nodiscard]] const DeviceSet& paused() const { return paused_; }
  [[nodiscard]] const ArbiterNews& news() const { return news_; }
  [[nodiscard]] bool is_up() const { return is_up_; }
  [[nodiscard]] const std::map<GrantId, Grant>& all() const { return grants_; }
  [[nodiscard]] const std::vector<GrantRequest>& requests() const { return requests_; }

  // What the arbiter says of such a request for those devices. It may be empty.
  [[nodiscard]] std::string why_waiting(const ResourceRequest& request,
                                        std::vector<DeviceIndex> devices) const;

  // These four give null if there is none.
  Grant* held_by(AllocationId holder);
  [[nodiscard]] const Grant* held_by(AllocationId holder) const;
  Grant* for_guest_on(DeviceIndex device);
  // A grant that has been used does not let its next job pass those that have asked earlier.
  Grant* find_spare(const GrantRequest& request);

  void on_released(AllocationId holder);
  void ask_for(GrantRequest request);
  // True if an earlier request of this decision names any of them.
  [[nodiscard]] bool are_asked_for(const std::vector<DeviceIndex>& devices) const;

  // What no job has needed between these two is given back.
  void begin_decision();
  void end_decision();

 private:
  DeviceSet shared_;
  DeviceSet paused_;
  ArbiterNews news_;
  bool is_up_ = true;
  std::map<GrantId, Grant> grants_;
  std::vector<GrantRequest> requests_;
};

}  // namespace gpuherd
