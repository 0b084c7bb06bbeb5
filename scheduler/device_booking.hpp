#pragma once

#include "gpuherd/model/scheduling/node_spec.hpp"

namespace gpuherd {

// The least that a guest is taken to need: a context of over 500 MiB, and its buffers.
inline constexpr std::uint64_t kGuestBytes = kGiB;

// The memory that is asked for on a device. Nothing stands for the device alone.
using Claim = std::optional<std::uint64_t>;

// Why a request cannot have a device now. Of several, the one whose cause comes last is shown.
struct Obstacle {
  enum class Cause : std::uint8_t { taken, too_full, paused, other_program, set_aside };

  Cause cause = Cause::taken;
  std::string text;
  std::uint64_t free_bytes = 0;
};

// The claims on one device, and whether another would fit. Its guest is not among them.
class DeviceBooking {
 public:
  DeviceBooking(const DeviceView& device, std::uint32_t most_jobs)
      : memory_bytes_(device.memory_bytes),
        was_exclusive_(device.exclusive),
        most_jobs_(most_jobs) {}

  void book(Claim claim);
  void unbook(Claim claim);
  void set_usage(const DeviceUsage& usage) { usage_ = usage; }
  // An arbiter sees to other people's programs, so they no longer count here.
  void set_arbitrated(bool is_arbitrated) { is_arbitrated_ = is_arbitrated; }
  void set_claimed_by_others(std::uint64_t bytes) { claimed_by_others_ = bytes; }
  // The same device with nobody on it.
  [[nodiscard]] DeviceBooking vacated() const;

  [[nodiscard]] std::uint64_t memory_bytes() const { return memory_bytes_; }
  [[nodiscard]] bool is_exclusive() const { return usage_.exclusive.value_or(was_exclusive_); }
  [[nodiscard]] bool is_held_alone() const { return held_alone_ > 0; }
  [[nodiscard]] std::uint32_t jobs() const { return jobs_; }
  [[nodiscard]] std::uint64_t foreign_bytes() const {
    return is_arbitrated_ ? 0 : usage_.foreign_bytes;
  }
  [[nodiscard]] std::uint64_t claimed_bytes() const {
    return is_held_alone() ? memory_bytes_ : claimed_;
  }

  // By the arbiter's other queues.
  [[nodiscard]] std::uint64_t claimed_by_others() const { return claimed_by_others_; }
  [[nodiscard]] std::uint64_t excess_of_others() const {
    return claimed_by_others_ > 0
               ? usage_.foreign_bytes - std::min(usage_.foreign_bytes, claimed_by_others_)
               : 0;
  }
  // What would be missing if everybody took what they have claimed.
  [[nodiscard]] std::uint64_t overdraft() const;

  [[nodiscard]] bool fits_now(Claim claim) const;
  // True if it fits once our own jobs have ended.
  [[nodiscard]] bool fits_in_time(Claim claim) const;
  [[nodiscard]] bool fits_beside_guest(Claim claim) const;
  // A guest that claims no more than the least is let onto any device that has no jobs.
  [[nodiscard]] bool fits_guest(Claim claim) const;

  // The largest claim that would fit now, and once our own jobs have ended.
  [[nodiscard]] std::uint64_t room_now() const;
  [[nodiscard]] std::uint64_t room_in_time() const;

  // For a claim that does not fit now.
  [[nodiscard]] Obstacle obstacle(const std::string& id, Claim claim) const;

 private:
  [[nodiscard]] bool needs_it_alone(Claim claim) const { return !claim || is_exclusive(); }
  [[nodiscard]] bool is_in_use() const { return usage_.in_use && !is_arbitrated_; }
  [[nodiscard]] std::uint64_t all_but(std::uint64_t bytes) const {
    return memory_bytes_ - std::min(bytes, memory_bytes_);
  }
  [[nodiscard]] std::uint64_t free_bytes() const {
    return all_but(claimed_ + usage_.excess_bytes + foreign_bytes());
  }
  [[nodiscard]] std::uint64_t guest_bytes() const {
    return std::max(kGuestBytes, usage_.guest_bytes);
  }

  std::uint64_t memory_bytes_;
  bool was_exclusive_;  // when the device was found
  std::uint32_t most_jobs_;
  std::uint32_t jobs_ = 0;
  std::uint32_t held_alone_ = 0;  // two, while a job's devices pass to its orphans
  std::uint64_t claimed_ = 0;
  std::uint64_t claimed_by_others_ = 0;
  DeviceUsage usage_;
  bool is_arbitrated_ = false;
};

}  // namespace gpuherd
