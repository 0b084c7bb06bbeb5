#pragma once

#include <set>

#include "gpuherd/dispatcher/placement/requests.hpp"
#include "gpuherd/model/protocols/monitor_protocol.hpp"

namespace gpuherd {

// The cores and the memory that commands have booked on the machine.
class HostBooking {
 public:
  using Cpus = std::vector<std::uint32_t>;

  explicit HostBooking(const HostSpec& host)
      : host_(&host), free_cpus_(host.cpus.begin(), host.cpus.end()) {}

  void set_near_cpus(NearCpus near) { near_ = std::move(near); }
  // Free ones, next to those devices as far as there are such.
  [[nodiscard]] Cpus choose_cpus(std::uint32_t count,
                                 const std::vector<DeviceIndex>& devices) const;
  [[nodiscard]] bool has_cpus_near(DeviceIndex device, std::uint32_t count) const;
  void book(const Cpus& cpus, std::uint64_t ram);
  void release(const Cpus& cpus, std::uint64_t ram);

  [[nodiscard]] HostNeeds free() const;
  // Empty if those needs fit now.
  [[nodiscard]] std::string obstacle(const HostNeeds& needs) const;

 private:
  const HostSpec* host_;
  NearCpus near_;
  std::set<std::uint32_t> free_cpus_;
  std::uint64_t booked_ram_ = 0;
};

inline bool fits_within(const HostNeeds& needs, const HostNeeds& room) {
  return needs.cpus <= room.cpus && needs.ram <= room.ram;
}
// Never below zero.
HostNeeds minus(HostNeeds room, const HostNeeds& taken);

}  // namespace gpuherd
