#pragma once

#include <set>

#include "gpuherd/model/protocols/monitor_protocol.hpp"
#include "gpuherd/model/scheduling/allocation.hpp"
#include "gpuherd/model/scheduling/node_spec.hpp"

namespace gpuherd {

// The resources that allocations have booked on a node, and which cores they have.
class HostBooking {
 public:
  using Cpus = std::vector<std::uint32_t>;

  explicit HostBooking(const NodeSpec& node)
      : total_(node.resources()),
        all_cpus_(node.cpus.begin(), node.cpus.end()),
        free_cpus_(all_cpus_) {}

  void set_near_cpus(NearCpus near) { near_ = std::move(near); }
  // Free ones, next to those devices as far as there are such.
  [[nodiscard]] Cpus choose_cpus(std::uint64_t count,
                                 const std::vector<DeviceIndex>& devices) const;
  [[nodiscard]] bool has_cpus_near(DeviceIndex device, std::uint64_t count) const;

  void book(const Slot& slot);
  void unbook(const Slot& slot);

  [[nodiscard]] const Resources& total() const { return total_; }
  [[nodiscard]] Resources free() const;
  // Empty if those needs fit now.
  [[nodiscard]] std::string obstacle(const Resources& needs) const;

 private:
  Resources total_;
  Resources booked_;
  std::set<std::uint32_t> all_cpus_;
  std::set<std::uint32_t> free_cpus_;
  NearCpus near_;
};

}  // namespace gpuherd
