#include "gpuherd/scheduler/host_booking.hpp"

#include <utility>

#include <fmt/core.h>

#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {

HostBooking::Cpus HostBooking::choose_cpus(std::uint64_t count,
                                           const std::vector<DeviceIndex>& devices) const {
  std::set<std::uint32_t> chosen;
  const auto take_from = [&](const auto& cpus, std::size_t up_to) {
    for (auto cpu = cpus.begin(); cpu != cpus.end() && chosen.size() < up_to; ++cpu) {
      if (free_cpus_.contains(*cpu)) chosen.insert(*cpu);
    }
  };
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (devices[i] < near_.size()) take_from(near_[devices[i]], count * (i + 1) / devices.size());
  }
  take_from(free_cpus_, count);
  return {chosen.begin(), chosen.end()};
}

bool HostBooking::has_cpus_near(DeviceIndex device, std::uint64_t count) const {
  const auto is_free = [&](std::uint32_t cpu) { return free_cpus_.contains(cpu); };
  return count == 0 || device >= near_.size() ||
         std::cmp_greater_equal(std::ranges::count_if(near_[device], is_free), count);
}

void HostBooking::book(const Slot& slot) {
  for (const std::uint32_t cpu : slot.cpus) free_cpus_.erase(cpu);
  booked_ += slot.host;
}

void HostBooking::unbook(const Slot& slot) {
  for (const std::uint32_t cpu : slot.cpus) {
    // An earlier dispatcher may have had other cores.
    if (all_cpus_.contains(cpu)) free_cpus_.insert(cpu);
  }
  booked_ -= slot.host;
}

Resources HostBooking::free() const {
  Resources free = total_;
  free -= booked_;
  return free;
}

std::string HostBooking::obstacle(const Resources& needs) const {
  for (const Resource resource : kResources) {
    if (needs[resource] <= free()[resource]) continue;
    return fmt::format(
        "needs {}; other jobs have booked {} of {}", describe_need(resource, needs[resource]),
        describe_amount(resource, booked_[resource]), describe_amount(resource, total_[resource]));
  }
  return "";
}

}  // namespace gpuherd
