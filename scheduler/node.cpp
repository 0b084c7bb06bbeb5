#include "gpuherd/scheduler/node.hpp"

namespace gpuherd {

Node::Node(NodeId id, std::shared_ptr<const NodeSpec> spec) : id_(id), host_(*spec) {
  grow(std::move(spec));
}

void Node::grow(std::shared_ptr<const NodeSpec> spec) {
  spec_ = std::move(spec);
  for (DeviceIndex device = devices_.size(); device < spec_->devices.size(); ++device) {
    devices_.push_back({DeviceBooking(spec_->devices[device].view(), spec_->jobs_per_device)});
    devices_.back().booking.set_arbitrated(grants_.shared()[device]);
    distances_.clear();
  }
}

void Node::set_distances(Distances distances, NearCpus near_cpus) {
  distances_ = std::move(distances);
  host_.set_near_cpus(std::move(near_cpus));
}

void Node::hear_arbiter(const Arbitration& arbitration) {
  grants_.update(arbitration);
  const std::vector<std::uint64_t>& claimed = arbitration.news.claimed_by_others;
  for (DeviceIndex device = 0; device < devices_.size(); ++device) {
    devices_[device].booking.set_arbitrated(grants_.shared()[device]);
    devices_[device].booking.set_claimed_by_others(device < claimed.size() ? claimed[device] : 0);
  }
}

const std::string& Node::why_closed_to(const ResourceRequest& request) const {
  static const std::string kOpen;
  // A suspended job can go on nowhere else.
  if (request.where && request.where->pin && !access_.is_unreachable) return kOpen;
  if (!request.where || request.where->needs == 0) return access_.closed;
  if (const auto lack = access_.lacks.find(request.where->needs); lack != access_.lacks.end())
    return lack->second;
  return access_.closed.empty() && request.devices > 0 && request.where->hosts.empty()
             ? access_.last_resort
             : access_.closed;
}

Allocation& Node::add(Allocation allocation) {
  const AllocationId id = allocation.id;
  Allocation& added = allocations_.emplace(id, std::move(allocation)).first->second;
  const Slot& slot = added.slot;
  host_.book(slot);
  if (added.is_suspended) {
    kept_by_suspended_ += slot.host;
  } else if (added.is_guest) {
    devices_[slot.devices.at(0)].guest = &added;
  } else {
    for (const DeviceIndex device : slot.devices) {
      devices_[device].booking.book(slot.memory);
      std::vector<AllocationId>& holders = devices_[device].holders;
      // Any others were marked when they joined.
      if (!holders.empty()) {
        at(holders.front()).has_shared = true;
        added.has_shared = true;
      }
      holders.push_back(id);
    }
    if (slot.devices.empty()) ++jobs_without_device_[added.depth];
    if (added.preemption != Preemption::never) preemptible_.insert(id);
  }
  return added;
}

Allocation Node::remove(AllocationId id) {
  Allocation removed = std::move(allocations_.extract(id).mapped());
  const Slot& slot = removed.slot;
  host_.unbook(slot);
  if (removed.is_suspended) {
    kept_by_suspended_ -= slot.host;
  } else if (removed.is_guest) {
    devices_[slot.devices.at(0)].guest = nullptr;
  } else {
    for (const DeviceIndex device : slot.devices) {
      devices_[device].booking.unbook(slot.memory);
      std::erase(devices_[device].holders, id);
    }
    if (slot.devices.empty()) --jobs_without_device_[removed.depth];
    preemptible_.erase(id);
  }
  return removed;
}

Allocation* Node::find(AllocationId id) {
  const auto found = allocations_.find(id);
  return found != allocations_.end() ? &found->second : nullptr;
}

const Allocation* Node::find(AllocationId id) const {
  const auto found = allocations_.find(id);
  return found != allocations_.end() ? &found->second : nullptr;
}

bool Node::has_place_without_device(std::uint32_t depth) const {
  const auto jobs = jobs_without_device_.find(depth);
  return jobs == jobs_without_device_.end() || jobs->second < spec_->jobs_without_device;
}

}  // namespace gpuherd
