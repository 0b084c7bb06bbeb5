#include "gpuherd/worker/window.hpp"

#include <algorithm>
#include <cstring>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

// Addresses cost nothing, but there are only so many.
constexpr std::uint64_t kWidestFence = 256 * kGiB;

}  // namespace

void Window::place(Backend& backend, const Plan& plan) {
  bytes_ = plan.bytes.empty() ? Interval{} : plan.bytes;
  reaches_end_ = bytes_.end == plan.array_bytes;
  const bool is_part = plan.has_whole_indices && bytes_.size() < plan.array_bytes;
  // A kernel may count on the alignment that its rows have in the whole array.
  const std::uint64_t start = is_part ? bytes_.begin : 0;
  front_ = std::min(start, aligned(plan.guard) + (start % kAlignment));
  back_ = std::min<std::uint64_t>(plan.guard, std::max(plan.array_bytes - bytes_.end, kGuardBytes));
  origin_ = static_cast<std::int64_t>(front_ - start);

  const std::size_t needed = front_ + bytes_.size() + back_;
  const std::size_t fence = is_part ? std::min(plan.array_bytes, kWidestFence) : 0;
  if (memory_ && needed <= capacity_ && fence <= fence_) return;
  memory_.reset();
  capacity_ = plan.is_reused ? generous(needed) : needed;
  fence_ = fence;
  memory_ = backend.allocate(capacity_, fence_);
}

std::array<DeviceRange, 2> Window::guards() const {
  return {{{memory_.get(), 0, {0, front_}}, {memory_.get(), front_ + bytes_.size(), {0, back_}}}};
}

void Window::poison(Mover& mover, std::byte value) const {
  for (const DeviceRange& guard : guards()) mover.fill(guard, value);
}

void Window::check_guards(Mover& mover, std::byte value,
                          const std::function<void(bool)>& on_damage) const {
  bool is_back = false;
  for (const DeviceRange& guard : guards()) {
    mover.fetch(guard,
                [=, is_past_end = is_back && reaches_end_](Bytes piece, std::uint64_t /*at*/) {
                  if (piece[0] != value ||
                      std::memcmp(piece.data(), piece.subspan(1).data(), piece.size() - 1) != 0)
                    on_damage(is_past_end);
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
        "the kernel wrote out of bounds, past the end of {}. The grid is rounded up to whole "
        "blocks, and a thread beyond the array must do nothing",
        array);
  }
  fail<KernelFault>(
      "the kernel wrote to rows of {} that belong to other blocks. A \"halo\" is only for reading: "
      "check \"rows_per_block\", make the array a \"reduce\", or use \"split\": false",
      array);
}

}  // namespace gpuherd
