#include "gpuherd/dispatcher/scheduler/device_booking.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

// A context of over 500 MiB, and the lanes' buffers.
constexpr std::uint64_t kWorkerBytes = kGiB;

}  // namespace

void DeviceBooking::book(std::optional<std::uint64_t> memory) {
  ++jobs_;
  reserved_ += memory.value_or(0);
  if (!memory) held_alone_ = true;
}

void DeviceBooking::release(std::optional<std::uint64_t> memory) {
  --jobs_;
  reserved_ -= memory.value_or(0);
  if (!memory) held_alone_ = false;
  if (jobs_ == 0) usage_.excess_bytes = 0;
}

std::uint64_t DeviceBooking::free_bytes() const {
  const std::uint64_t taken = reserved_ + usage_.excess_bytes + usage_.foreign_bytes;
  return device_->memory_bytes - std::min(taken, device_->memory_bytes);
}

std::uint64_t DeviceBooking::worker_bytes() const {
  return std::max(kWorkerBytes, usage_.worker_bytes);
}

bool DeviceBooking::fits_now(std::optional<std::uint64_t> memory) const {
  if (!memory) return jobs_ == 0 && !usage_.foreign_computes;
  return !held_alone_ && jobs_ < most_jobs_ && *memory <= free_bytes();
}

bool DeviceBooking::fits_beside_worker(std::optional<std::uint64_t> memory) const {
  return memory && *memory + worker_bytes() <= free_bytes();
}

bool DeviceBooking::fits_in_time(std::optional<std::uint64_t> memory) const {
  return memory ? *memory + usage_.foreign_bytes <= device_->memory_bytes
                : !usage_.foreign_computes;
}

std::string DeviceBooking::obstacle(std::optional<std::uint64_t> memory) const {
  const std::string& id = device_->id;
  if (held_alone_) return id + " is taken";
  if (!memory && usage_.foreign_computes) {
    return fmt::format("{} is in use by other programs ({})", id,
                       format_size(usage_.foreign_bytes));
  }
  if (!memory || *memory <= free_bytes())
    return fmt::format("{} runs {}", id, counted(jobs_, "job"));
  std::string text = fmt::format("{} has {} free", id, format_size(free_bytes()));
  if (usage_.foreign_bytes > 0)
    text += fmt::format(" (other programs hold {})", format_size(usage_.foreign_bytes));
  return text;
}

}  // namespace gpuherd
