#pragma once

#include <array>
#include <map>
#include <set>
#include <unordered_map>

#include "gpuherd/scheduler/device_booking.hpp"
#include "gpuherd/scheduler/device_health.hpp"
#include "gpuherd/scheduler/grant_book.hpp"
#include "gpuherd/scheduler/host_booking.hpp"

namespace gpuherd {

struct DeviceState {
  DeviceBooking booking;
  std::vector<AllocationId> holders;  // without its guest
  Allocation* guest = nullptr;
  std::string out_of_service;  // the reason, if its agent cannot use it
  DeviceHealth health;
  bool is_contested = false;  // its node has other work for it, behind which a job would wait
  bool has_mps = false;

  // Empty unless it takes no work.
  [[nodiscard]] const std::string& why_set_aside() const {
    return out_of_service.empty() && health.is_closed ? health.reason : out_of_service;
  }
};

// One machine: its devices, its allocations, and what its agent has told of them.
class Node {
 public:
  // While one of these has a reason, requests keep their places and do not start.
  enum class Hold : std::uint8_t {
    stale_usage,  // holds those that need devices
    shortage,     // holds all
  };

  // What keeps requests away although they match. They then reserve nothing here.
  struct Access {
    std::string closed;  // to all, for this reason
    bool is_unreachable = false;
    std::map<std::uint64_t, std::string> lacks;  // by Constraints::needs
    std::string last_resort;                     // why only requests that name it get its devices
  };

  Node(NodeId id, std::shared_ptr<const NodeSpec> spec);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() = default;

  // The new devices must follow those that it has.
  void grow(std::shared_ptr<const NodeSpec> spec);
  void set_distances(Distances distances, NearCpus near_cpus);
  void set_paused(const DeviceSet& devices) { paused_ = devices; }
  void set_hold(Hold cause, std::string reason) {
    holds_.at(static_cast<std::size_t>(cause)) = std::move(reason);
  }
  void hear_arbiter(const Arbitration& arbitration);
  Access& access() { return access_; }
  [[nodiscard]] const Access& access() const { return access_; }
  // Empty if a request that matches it may be placed here.
  [[nodiscard]] const std::string& why_closed_to(const ResourceRequest& request) const;

  Allocation& add(Allocation allocation);
  // This leaves the allocation's grant alone.
  Allocation remove(AllocationId id);
  // A device has at most one guest, which always has this id.
  [[nodiscard]] AllocationId guest_id(DeviceIndex device) const {
    return {UINT64_MAX - (id_.value * kMaxDevices) - device};
  }

  [[nodiscard]] NodeId id() const { return id_; }
  [[nodiscard]] const NodeSpec& spec() const { return *spec_; }
  [[nodiscard]] std::size_t device_count() const { return devices_.size(); }
  DeviceState& device(DeviceIndex device) { return devices_[device]; }
  [[nodiscard]] const DeviceState& device(DeviceIndex device) const { return devices_[device]; }
  [[nodiscard]] const DeviceBooking& booking(DeviceIndex device) const {
    return devices_[device].booking;
  }
  [[nodiscard]] const HostBooking& host() const { return host_; }
  GrantBook& grants() { return grants_; }
  [[nodiscard]] const GrantBook& grants() const { return grants_; }
  [[nodiscard]] const Distances& distances() const { return distances_; }
  [[nodiscard]] const DeviceSet& paused() const { return paused_; }
  [[nodiscard]] const std::string& hold(Hold cause) const {
    return holds_.at(static_cast<std::size_t>(cause));
  }

  // These two give null for an id that has no allocation here.
  Allocation* find(AllocationId id);
  [[nodiscard]] const Allocation* find(AllocationId id) const;
  Allocation& at(AllocationId id) { return allocations_.at(id); }
  [[nodiscard]] const Allocation& at(AllocationId id) const { return allocations_.at(id); }
  [[nodiscard]] const std::unordered_map<AllocationId, Allocation>& allocations() const {
    return allocations_;
  }
  // The allocations that may give way, without guests and suspended ones.
  [[nodiscard]] const std::set<AllocationId>& preemptible() const { return preemptible_; }
  [[nodiscard]] const Resources& kept_by_suspended() const { return kept_by_suspended_; }
  // Each depth has places of its own for jobs without devices, so that jobs which wait for those
  // that they have submitted cannot keep them from starting.
  [[nodiscard]] bool has_place_without_device(std::uint32_t depth) const;

 private:
  NodeId id_;
  std::shared_ptr<const NodeSpec> spec_;
  std::vector<DeviceState> devices_;
  HostBooking host_;
  GrantBook grants_;
  Distances distances_;
  DeviceSet paused_;
  Access access_;
  std::array<std::string, 2> holds_;
  std::unordered_map<AllocationId, Allocation> allocations_;
  std::set<AllocationId> preemptible_;
  Resources kept_by_suspended_;
  std::map<std::uint32_t, std::uint32_t> jobs_without_device_;  // by depth
};

using Nodes = std::map<NodeId, Node>;

}  // namespace gpuherd
