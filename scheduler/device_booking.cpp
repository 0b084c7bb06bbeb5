#include "gpuherd/scheduler/device_booking.hpp"

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

void DeviceBooking::book(Claim claim) {
  ++jobs_;
  claimed_ += claim.value_or(0);
  if (!claim) ++held_alone_;
}

void DeviceBooking::unbook(Claim claim) {
  --jobs_;
  claimed_ -= claim.value_or(0);
  if (!claim) --held_alone_;
  if (jobs_ == 0) usage_.excess_bytes = 0;
}

DeviceBooking DeviceBooking::vacated() const {
  return {{.memory_bytes = memory_bytes_, .exclusive = is_exclusive()}, most_jobs_};
}

std::uint64_t DeviceBooking::overdraft() const {
  if (is_held_alone()) return usage_.excess_bytes;
  const std::uint64_t wanted =
      claimed_ + usage_.excess_bytes + std::max(usage_.foreign_bytes, claimed_by_others_);
  return wanted - std::min(wanted, memory_bytes_);
}

bool DeviceBooking::fits_now(Claim claim) const {
  if (needs_it_alone(claim) && (jobs_ > 0 || is_in_use())) return false;
  return !is_held_alone() && jobs_ < most_jobs_ && claim.value_or(0) <= free_bytes();
}

bool DeviceBooking::fits_in_time(Claim claim) const {
  if (needs_it_alone(claim) && is_in_use()) return false;
  return !claim || *claim + foreign_bytes() <= memory_bytes_;
}

bool DeviceBooking::fits_beside_guest(Claim claim) const {
  return !needs_it_alone(claim) && *claim + guest_bytes() <= free_bytes();
}

bool DeviceBooking::fits_guest(Claim claim) const {
  if (claim != kGuestBytes) return fits_now(claim);
  if (is_exclusive()) return jobs_ == 0 && !is_in_use();
  return !is_held_alone() && (jobs_ == 0 || free_bytes() >= guest_bytes());
}

std::uint64_t DeviceBooking::room_now() const {
  return fits_now(0) ? std::min(free_bytes(), all_but(usage_.foreign_bytes)) : 0;
}

std::uint64_t DeviceBooking::room_in_time() const {
  return fits_in_time(0) ? all_but(foreign_bytes()) : 0;
}

Obstacle DeviceBooking::obstacle(const std::string& id, Claim claim) const {
  using Cause = Obstacle::Cause;
  if (is_held_alone()) return {Cause::taken, id + " is taken"};
  if (needs_it_alone(claim) && is_in_use()) {
    return {Cause::other_program,
            fmt::format("{} is in use by {}; {}", id,
                        usage_.occupant.empty() ? "other programs" : usage_.occupant,
                        is_exclusive() ? "it takes one process at a time"
                                       : "--memory lets a job share it")};
  }
  if (claim.value_or(0) <= free_bytes())
    return {Cause::taken, fmt::format("{} runs {}{}", id, counted(jobs_, "job"),
                                      is_exclusive() ? " in exclusive mode" : "")};
  const std::string room = fmt::format("{} has {} free", id, format_size(free_bytes()));
  if (fits_in_time(claim)) return {Cause::too_full, room, free_bytes()};
  return {Cause::other_program,
          fmt::format("{}, as other programs hold {}{}; a smaller --memory would fit", room,
                      format_size(usage_.foreign_bytes),
                      usage_.occupant.empty() ? "" : " (" + usage_.occupant + ")"),
          free_bytes()};
}

}  // namespace gpuherd
