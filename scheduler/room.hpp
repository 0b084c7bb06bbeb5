#pragma once

#include <set>

#include "gpuherd/scheduler/learned_claims.hpp"
#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

// What is left of a node for as long as some of its allocations last.
class Room {
 public:
  Room(const Node& node, const std::set<AllocationId>& lasting);

  [[nodiscard]] bool admits(const ResourceRequest& request, const Match& match, Claim claim) const;
  [[nodiscard]] const DeviceBooking& booking(DeviceIndex device) const { return devices_[device]; }
  [[nodiscard]] const Resources& host() const { return host_; }

 private:
  std::vector<DeviceBooking> devices_;
  Resources host_;
  std::set<std::uint32_t> full_depths_;
};

}  // namespace gpuherd
