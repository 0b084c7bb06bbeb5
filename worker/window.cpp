#include "gpuherd/worker/window.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/steps.hpp"

namespace gpuherd {
namespace {

// Addresses cost nothing, but there are only so many.
constexpr std::uint64_t kWidestFence = 256 * kGiB;

}  // namespace

void Window::place(Backend& backend, const Plan& plan) {
  parts_ = plan.parts;
  array_bytes_ = plan.array_bytes;
  const Interval hull = hull_of(parts_);
  const bool is_part = plan.has_whole_indices && !has_all();
  // A kernel may count on the alignment that its rows have in the whole array.
  const std::uint64_t start = is_part ? hull.begin : 0;
  front_ = std::min(start, aligned(plan.guard) + (start % kAlignment));
  origin_ = static_cast<std::int64_t>(front_ - start);

  const Interval bounds{0, offset_of(hull.end) + std::max(array_bytes_ - hull.end, kGuardBytes)};
  Intervals held;
  std::vector<Interval> guarded{{0, front_ + std::min<std::uint64_t>(plan.guard, bounds.end)}};
  for (const Interval& part : parts_) {
    held.push_back({offset_of(part.begin), offset_of(part.end)});
    guarded.push_back(held.back().widened_by(plan.guard));
  }
  const Intervals needed = within(merged(std::move(guarded)), bounds);

  const std::size_t fence = is_part ? std::min(array_bytes_, kWidestFence) : 0;
  // A stray access to the slack of a part does not fault.
  const bool is_too_slack =
      is_part && total_size(usable_) > 2 * (total_size(needed) + (needed.size() * kLargestPage));
  if (!memory_ || !without(needed, usable_).empty() || fence > fence_ || is_too_slack)
    allocate(backend, needed, plan.is_reused, fence);
  guards_ = without(plan.guards_all_slack ? within(usable_, bounds) : needed, held);
}

void Window::allocate(Backend& backend, const Intervals& needed, bool is_reused,
                      std::size_t fence) {
  memory_.reset();
  usable_ = needed;
  if (usable_.size() <= 1) {
    const std::uint64_t bytes = std::max<std::uint64_t>(hull_of(needed).end, 1);
    usable_ = {{0, is_reused ? generous(bytes) : bytes}};
  }
  if (fence > 0) {
    for (Interval& part : usable_)
      part = {part.begin / kLargestPage * kLargestPage, round_up(part.end, kLargestPage)};
    usable_ = merged(std::move(usable_));
  }
  fence_ = fence;
  capacity_ = backend.has_flat_memory() ? total_size(usable_) : usable_.back().end;
  memory_ = usable_.size() > 1 ? backend.allocate_parts(usable_, fence)
                               : backend.allocate(usable_.back().end, fence);
}

std::vector<DeviceRange> Window::ranges(const Intervals& bytes) const {
  std::vector<DeviceRange> all;
  all.reserve(bytes.size());
  for (const Interval& some : bytes) all.push_back(part(some));
  return all;
}

std::vector<DeviceRange> Window::neighbours() const {
  constexpr std::size_t kReach = kMiB;
  std::vector<Interval> near;
  for (const Interval& some : parts_) near.push_back(some.widened_by(kReach));
  const std::uint64_t first = hull_of(parts_).begin - front_;
  Intervals guarded;
  for (const Interval& guard : guards_) guarded.push_back({first + guard.begin, first + guard.end});
  return ranges(within(within(guarded, merged(std::move(near))), Interval{0, array_bytes_}));
}

void Window::copy_to(Mover& mover, const DeviceRange& to) const {
  for (const Interval& some : within(parts_, to.bytes)) mover.copy(to, part(some));
}

void Window::poison(Mover& mover, std::byte value) const {
  for (const Interval& guard : guards_) mover.fill({memory_.get(), guard.begin, guard}, value);
}

void Window::check_guards(Mover& mover, std::byte value,
                          const std::function<void(bool)>& on_damage) const {
  for (const Interval& guard : guards_) {
    mover.fetch({memory_.get(), guard.begin, guard},
                [=, is_past_end = guard.begin == offset_of(array_bytes_)](Bytes piece,
                                                                          std::uint64_t /*at*/) {
                  if (!is_filled_with(piece, value)) on_damage(is_past_end);
                });
  }
}

void fail_on_stray_write(const std::string& array, bool is_past_end, bool has_grid) {
  if (!has_grid) {
    fail<StrayWrite>(
        "the kernel wrote out of bounds, past the end of {}; a thread whose number is `count` or "
        "more must do nothing",
        array);
  }
  if (is_past_end) {
    fail<StrayWrite>(
        "the kernel wrote out of bounds, past the end of {}. Either that is too short, or a thread "
        "beyond it writes: a grid is rounded up to whole blocks",
        array);
  }
  fail<StrayWrite>(
      "the kernel wrote to rows of {} that belong to other blocks. A \"halo\" is only for reading: "
      "check \"rows_per_block\", \"first_row\" and \"axis\", make the array a \"reduce\", or use "
      "\"split\": false",
      array);
}

}  // namespace gpuherd
