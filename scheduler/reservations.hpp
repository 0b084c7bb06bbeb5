// The filter and backfill stages. A request that has to wait reserves the devices and the part of
// the host that it waits for, so that later ones cannot starve it. They are offered all else, and
// may borrow a reserved device if their time limit shows that they will be gone in time.
#pragma once

#include "gpuherd/scheduler/decisions.hpp"
#include "gpuherd/scheduler/room.hpp"
#include "gpuherd/scheduler/waiting_requests.hpp"

namespace gpuherd {

// The latest time at which that claim will fit the device, going by the time limits of its jobs.
Time free_by(const Node& node, DeviceIndex device, Claim claim);

// What the requests that have been passed over leave of one node, in one decision.
class Reservations {
 public:
  Reservations(const Node& node, const DecisionContext& context);

  // True if enough is offered to a request of that line and size for it to start or to reserve.
  [[nodiscard]] bool offers_enough(const ResourceRequest& line, const Match& match,
                                   const WaitingLine::Size& size, Claim claim) const;
  [[nodiscard]] std::vector<DeviceIndex> offered(const ResourceRequest& request,
                                                 const Match& match) const;
  [[nodiscard]] Resources host_room() const;

  // Withdraws the devices whose guests have work ahead of that rank. False if there were none.
  bool yield_to_guests(Rank rank);
  void reserve_devices(const ResourceRequest& request, const std::vector<DeviceIndex>& devices);
  void reserve_host(const Resources& needs);
  // Later requests that need any of a resource that this one lacks are no longer looked at.
  void note_shortfall(const Resources& needs);
  void reserve_place_without_device(std::uint32_t depth) { reserved_depths_.insert(depth); }

 private:
  [[nodiscard]] bool is_offered(DeviceIndex device, const ResourceRequest& line, Claim claim,
                                Seconds limit) const;

  const Node& node_;
  const DecisionContext& context_;
  std::optional<Room> beside_waiters_;
  DeviceSet unreserved_;
  // Elastic requests do not keep each other out, since their owner shares out what it gets.
  DeviceSet reserved_for_guests_;
  DeviceSet paused_;
  std::map<DeviceIndex, Time> lent_until_;
  // What waiting jobs and suspended ones hold is never reserved. That could keep out the jobs that
  // the former wait for, and keep the latter from coming back.
  Resources reservable_;
  Resources reserved_;
  std::set<std::uint32_t> reserved_depths_;
};

}  // namespace gpuherd
