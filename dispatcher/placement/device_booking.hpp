#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "gpuherd/dispatcher/placement/requests.hpp"

namespace gpuherd {

// A context of over 500 MiB, and the lanes' buffers.
inline constexpr std::uint64_t kWorkerBytes = kGiB;

// What a worker leaves of that much memory for a job's arrays.
std::uint64_t room_beside_worker(std::uint64_t free_bytes, std::uint64_t device_bytes);

// The commands on one device, and whether another would fit. `memory` is a command's claim; one
// without a claim has the device alone.
class DeviceBooking {
 public:
  DeviceBooking(const DeviceSpec& device, std::uint32_t most_jobs)
      : device_(&device), most_jobs_(most_jobs) {}

  void book(std::optional<std::uint64_t> memory);
  void release(std::optional<std::uint64_t> memory);
  // For the arrays of steps, which lie in our worker.
  void book_team(std::uint64_t bytes) { book(team_bytes_ = bytes); }
  void release_team() { release(std::exchange(team_bytes_, 0)); }
  void set_usage(const DeviceUsage& usage) { usage_ = usage; }
  // Given where there is an arbiter, which then also sees to other people's programs.
  void set_granted_to_worker(std::optional<std::uint64_t> bytes) { granted_to_worker_ = bytes; }

  // The same device with nobody on it.
  [[nodiscard]] DeviceBooking vacated() const;

  [[nodiscard]] bool is_exclusive() const { return usage_.exclusive.value_or(device_->exclusive); }
  [[nodiscard]] std::uint32_t jobs() const { return jobs_; }
  [[nodiscard]] std::uint64_t foreign_bytes() const {
    return granted_to_worker_ ? 0 : usage_.foreign_bytes;
  }
  [[nodiscard]] bool is_held_alone() const { return held_alone_ > 0; }
  [[nodiscard]] std::uint64_t reserved_bytes() const {
    return is_held_alone() ? device_->memory_bytes : reserved_;
  }

  // Leaving our worker aside, which can be made to go.
  [[nodiscard]] bool fits_now(std::optional<std::uint64_t> memory) const;
  [[nodiscard]] bool fits_beside_worker(std::optional<std::uint64_t> memory) const;
  // Once our own commands have ended.
  [[nodiscard]] bool fits_in_time(std::optional<std::uint64_t> memory) const;
  [[nodiscard]] bool has_room_for_worker() const {
    if (is_exclusive()) return jobs_ == 0 && !is_in_use();
    return !is_held_alone() && (jobs_ == 0 || free_bytes() >= worker_bytes());
  }

  // What a team's arrays may take now, and once our own jobs have ended.
  [[nodiscard]] std::uint64_t room_for_team() const;
  [[nodiscard]] std::uint64_t room_for_team_in_time() const;
  // For a command that does not fit now.
  [[nodiscard]] Obstacle obstacle(std::optional<std::uint64_t> memory) const;

 private:
  [[nodiscard]] bool needs_it_alone(std::optional<std::uint64_t> memory) const {
    return !memory || is_exclusive();
  }
  [[nodiscard]] bool is_in_use() const { return usage_.in_use && !granted_to_worker_; }
  [[nodiscard]] std::uint64_t free_bytes() const;
  [[nodiscard]] std::uint64_t worker_bytes() const;

  const DeviceSpec* device_;
  std::uint32_t most_jobs_;
  std::uint32_t jobs_ = 0;
  std::uint32_t held_alone_ = 0;  // by two, while a job's devices pass to its strays
  std::uint64_t reserved_ = 0;
  std::uint64_t team_bytes_ = 0;  // a part of that
  DeviceUsage usage_;
  std::optional<std::uint64_t> granted_to_worker_;
};

// By device, from one of the two methods for teams. 0 for those that are not among `devices`.
std::vector<std::uint64_t> rooms_on(const std::vector<DeviceBooking>& bookings,
                                    const DeviceSet& devices,
                                    std::uint64_t (DeviceBooking::*room)() const);

}  // namespace gpuherd
