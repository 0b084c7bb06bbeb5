#include "gpuherd/dispatcher/placement/device_booking.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

void DeviceBooking::book(std::optional<std::uint64_t> memory) {
  ++jobs_;
  reserved_ += memory.value_or(0);
  if (!memory) ++held_alone_;
}

void DeviceBooking::release(std::optional<std::uint64_t> memory) {
  --jobs_;
  reserved_ -= memory.value_or(0);
  if (!memory) --held_alone_;
  if (jobs_ == 0) usage_.excess_bytes = 0;
}

DeviceBooking DeviceBooking::vacated() const {
  DeviceBooking empty(*device_, most_jobs_);
  empty.usage_.exclusive = usage_.exclusive;
  return empty;
}

std::uint64_t DeviceBooking::free_bytes() const {
  const std::uint64_t taken = reserved_ + usage_.excess_bytes + foreign_bytes();
  return device_->memory_bytes - std::min(taken, device_->memory_bytes);
}

std::uint64_t DeviceBooking::worker_bytes() const {
  return std::max(kWorkerBytes, usage_.worker_bytes - std::min(usage_.worker_bytes, team_bytes_));
}

std::uint64_t room_beside_worker(std::uint64_t free_bytes, std::uint64_t device_bytes) {
  return free_bytes - std::min({free_bytes, kWorkerBytes, device_bytes / 8});
}

std::uint64_t DeviceBooking::room_for_team() const {
  const std::uint64_t all = device_->memory_bytes;
  const std::uint64_t free = std::min(
      {free_bytes(), granted_to_worker_.value_or(all), all - std::min(all, usage_.foreign_bytes)});
  return fits_now(0) ? room_beside_worker(free, all) : 0;
}

std::uint64_t DeviceBooking::room_for_team_in_time() const {
  const std::uint64_t all = device_->memory_bytes;
  return fits_in_time(0) ? room_beside_worker(all - std::min(all, foreign_bytes()), all) : 0;
}

bool DeviceBooking::fits_now(std::optional<std::uint64_t> memory) const {
  if (needs_it_alone(memory) && (jobs_ > 0 || is_in_use())) return false;
  return !is_held_alone() && jobs_ < most_jobs_ && memory.value_or(0) <= free_bytes();
}

bool DeviceBooking::fits_beside_worker(std::optional<std::uint64_t> memory) const {
  return !needs_it_alone(memory) && *memory + worker_bytes() <= free_bytes();
}

bool DeviceBooking::fits_in_time(std::optional<std::uint64_t> memory) const {
  if (needs_it_alone(memory) && is_in_use()) return false;
  return !memory || *memory + foreign_bytes() <= device_->memory_bytes;
}

std::vector<std::uint64_t> rooms_on(const std::vector<DeviceBooking>& bookings,
                                    const DeviceSet& devices,
                                    std::uint64_t (DeviceBooking::*room)() const) {
  std::vector<std::uint64_t> rooms(bookings.size());
  for (DeviceIndex device = 0; device < rooms.size(); ++device)
    rooms[device] = devices[device] ? (bookings[device].*room)() : 0;
  return rooms;
}

Obstacle DeviceBooking::obstacle(std::optional<std::uint64_t> memory) const {
  using Cause = Obstacle::Cause;
  const std::string& id = device_->id;
  if (is_held_alone()) return {Cause::taken, id + " is taken"};
  if (needs_it_alone(memory) && is_in_use()) {
    return {Cause::other_program,
            fmt::format("{} is in use by {}; {}", id,
                        usage_.occupant.empty() ? "other programs" : usage_.occupant,
                        is_exclusive() ? "it takes one process at a time"
                                       : "--memory lets a job share it")};
  }
  if (memory.value_or(0) <= free_bytes())
    return {Cause::taken, fmt::format("{} runs {}{}", id, counted(jobs_, "job"),
                                      is_exclusive() ? " in exclusive mode" : "")};
  const std::string room = fmt::format("{} has {} free", id, format_size(free_bytes()));
  if (fits_in_time(memory)) return {Cause::too_full, room, free_bytes()};
  return {Cause::other_program,
          fmt::format("{}, as other programs hold {}{}; a smaller --memory would fit", room,
                      format_size(usage_.foreign_bytes),
                      usage_.occupant.empty() ? "" : " (" + usage_.occupant + ")"),
          free_bytes()};
}

}  // namespace gpuherd
