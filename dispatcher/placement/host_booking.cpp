#include "gpuherd/dispatcher/placement/host_booking.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

HostNeeds minus(HostNeeds room, const HostNeeds& taken) {
  room.cpus -= std::min(room.cpus, taken.cpus);
  room.ram -= std::min(room.ram, taken.ram);
  return room;
}

HostBooking::Cpus HostBooking::choose_cpus(std::uint32_t count,
                                           const std::vector<DeviceIndex>& devices) const {
  std::set<std::uint32_t> chosen;
  const auto take_from = [&](const auto& cpus, std::size_t up_to) {
    for (auto cpu = cpus.begin(); cpu != cpus.end() && chosen.size() < up_to; ++cpu) {
      if (free_cpus_.contains(*cpu)) chosen.insert(*cpu);
    }
  };
  for (std::size_t i = 0; i < devices.size() && !near_.empty(); ++i)
    take_from(near_[devices[i]], count * (i + 1) / devices.size());
  take_from(free_cpus_, count);
  return {chosen.begin(), chosen.end()};
}

bool HostBooking::has_cpus_near(DeviceIndex device, std::uint32_t count) const {
  const auto is_free = [&](std::uint32_t cpu) { return free_cpus_.contains(cpu); };
  return count == 0 || near_.empty() || std::ranges::count_if(near_[device], is_free) >= count;
}

void HostBooking::book(const Cpus& cpus, std::uint64_t ram) {
  for (const std::uint32_t cpu : cpus) free_cpus_.erase(cpu);
  booked_ram_ += ram;
}

void HostBooking::release(const Cpus& cpus, std::uint64_t ram) {
  // An earlier dispatcher may have had others.
  for (const std::uint32_t cpu : cpus) {
    if (std::ranges::count(host_->cpus, cpu) > 0) free_cpus_.insert(cpu);
  }
  booked_ram_ -= ram;
}

HostNeeds HostBooking::free() const {
  return minus({static_cast<std::uint32_t>(free_cpus_.size()), host_->ram}, {0, booked_ram_});
}

std::string HostBooking::obstacle(const HostNeeds& needs) const {
  const HostNeeds room = free();
  if (needs.cpus > room.cpus) {
    return fmt::format("needs {}; other jobs have booked {} of {}", counted(needs.cpus, "core"),
                       host_->cpus.size() - room.cpus, host_->cpus.size());
  }
  if (needs.ram <= room.ram) return "";
  return fmt::format("needs {} of host memory; other jobs have booked {} of {}",
                     format_size(needs.ram), format_size(booked_ram_), format_size(host_->ram));
}

}  // namespace gpuherd
