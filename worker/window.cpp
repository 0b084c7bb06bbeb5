#include "gpuherd/worker/window.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

// Addresses cost nothing, but there are only so many.
constexpr std::uint64_t kWidestFence = 256 * kGiB;
// Devices map memory in pages of up to this size.
constexpr std::uint64_t kLargestPage = 2 * kMiB;

}  // namespace

void Window::place(Backend& backend, const Plan& plan) {
  bytes_ = plan.bytes.empty() ? Interval{} : plan.bytes;
  array_bytes_ = plan.array_bytes;
  const bool is_part = plan.has_whole_indices && bytes_.size() < plan.array_bytes;
  // A kernel may count on the alignment that its rows have in the whole array.
  const std::uint64_t start = is_part ? bytes_.begin : 0;
  front_ = std::min(start, aligned(plan.guard) + (start % kAlignment));
  const std::uint64_t most_back = std::max(plan.array_bytes - bytes_.end, kGuardBytes);
  back_ = std::min<std::uint64_t>(plan.guard, most_back);
  origin_ = static_cast<std::int64_t>(front_ - start);

  const std::size_t needed = front_ + bytes_.size() + back_;
  const std::size_t fence = is_part ? std::min(plan.array_bytes, kWidestFence) : 0;
  // A stray access to the slack of a part does not fault.
  const bool is_too_slack = is_part && capacity_ > 2 * (needed + kLargestPage);
  if (!memory_ || needed > capacity_ || fence > fence_ || is_too_slack) {
    memory_.reset();
    capacity_ = plan.is_reused ? generous(needed) : needed;
    if (is_part) capacity_ = round_up(capacity_, kLargestPage);
    fence_ = fence;
    memory_ = backend.allocate(capacity_, fence_);
  }
  if (plan.guards_all_slack) back_ = std::min(capacity_ - front_ - bytes_.size(), most_back);
}

std::array<DeviceRange, 2> Window::guards() const {
  return {{{memory_.get(), 0, {0, front_}}, {memory_.get(), front_ + bytes_.size(), {0, back_}}}};
}

std::array<DeviceRange, 2> Window::neighbours() const {
  constexpr std::size_t kReach = kMiB;
  const std::uint64_t after = std::min(back_ / kAlignment * kAlignment, kReach);
  return {part({bytes_.begin - std::min(front_, kReach), bytes_.begin}),
          part({bytes_.end, std::min(bytes_.end + after, array_bytes_)})};
}

void Window::poison(Mover& mover, std::byte value) const {
  for (const DeviceRange& guard : guards()) mover.fill(guard, value);
}

void Window::check_guards(Mover& mover, std::byte value,
                          const std::function<void(bool)>& on_damage) const {
  bool is_back = false;
  for (const DeviceRange& guard : guards()) {
    mover.fetch(guard, [=, is_past_end = is_back && bytes_.end == array_bytes_](
                           Bytes piece, std::uint64_t /*at*/) {
      if (!is_filled_with(piece, value)) on_damage(is_past_end);
    });
    is_back = true;
  }
}

void fail_on_stray_write(const std::string& array, bool is_past_end, bool has_grid) {
  if (!has_grid) {
    fail<KernelFault>(
        "the kernel wrote out of bounds, past the end of {}; a thread whose number is `count` or "
        "more must do nothing",
        array);
  }
  if (is_past_end) {
    fail<KernelFault>(
        "the kernel wrote out of bounds, past the end of {}. Either that is too short, or a thread "
        "beyond it writes: the grid is rounded up to whole blocks",
        array);
  }
  fail<KernelFault>(
      "the kernel wrote to rows of {} that belong to other blocks. A \"halo\" is only for reading: "
      "check \"rows_per_block\", make the array a \"reduce\", or use \"split\": false",
      array);
}

}  // namespace gpuherd
