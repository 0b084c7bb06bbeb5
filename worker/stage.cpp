#include "gpuherd/worker/stage.hpp"

#include "gpuherd/common/fail.hpp"

namespace gpuherd {
namespace {

// Larger windows get no room to grow.
constexpr std::uint64_t kMostReusedBytes = 64 * kMiB;
// A near miss should get a clear message, not a fault.
constexpr std::size_t kThoroughGuard = 2 * kMiB;
// Where there are no fences. Guards that are only read need not be fetched, and cost little.
constexpr std::size_t kUnfencedReadGuard = 64 * kMiB;

// The probe misses a read that depends on the data, and most such reads are of a neighbour.
BoundArray with_margin(BoundArray array) {
  const std::uint64_t row_bytes = std::max<std::uint64_t>(array.planes().row_bytes, 1);
  if (array.role == Role::in) array.use.halo += divide_rounding_up(kGuardBytes, row_bytes);
  return array;
}

}  // namespace

void Stage::set_up(const KernelCall& call, Interval rows, Guards guards,
                   std::vector<KernelArgument>& arguments) {
  windows_.resize(call.arguments.size());
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role == Role::whole) return;
    const Intervals bytes =
        call.held_bytes(guards == Guards::narrow_with_margin ? with_margin(array) : array, rows);
    const bool is_guarded =
        !call.is_built_in() && (is_written(array.role) || call.geometry.has_grid());
    const bool is_thorough = guards == Guards::thorough;
    std::size_t guard = is_guarded ? kGuardBytes : 0;
    if (is_thorough)
      guard = backend_.has_flat_memory() || is_written(array.role) ? kThoroughGuard
                                                                   : kUnfencedReadGuard;
    windows_[i].place(backend_, {bytes, array.bytes(), guard, call.geometry.has_grid(),
                                 total_size(bytes) <= kMostReusedBytes, is_thorough});
    arguments[i] = windows_[i].argument();
  });
}

void Stage::fill(Mover& mover, const KernelCall& call, Interval rows, const Load& load,
                 std::byte poison) const {
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role == Role::whole) return;
    const Window& window = windows_[i];
    window.poison(mover, poison);
    if (array.role == Role::reduce) return mover.fill_with_start(window.all(), array, rows);
    for (const DeviceRange& range : window.ranges()) {
      if (is_read(array.role)) {
        load(i, range);
      } else if (!call.is_built_in()) {
        // What a user's kernel leaves unwritten is zero, never another job's data.
        mover.fill(range, {});
      }
    }
    if (array.role != Role::out || !array.use.first_row) return;
    for (const DeviceRange& ghosts : window.ranges(within(call.ghost_bytes(array), window.parts())))
      load(i, ghosts);
  });
}

void Stage::check_guards(Mover& mover, const KernelCall& call, std::byte poison) const {
  call.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (!is_written(array.role)) return;
    windows_[i].check_guards(mover, poison,
                             [i, has_grid = call.geometry.has_grid()](bool is_past_end) {
                               fail_on_stray_write(argument_name(i), is_past_end, has_grid);
                             });
  });
}

void Stage::shrink(std::size_t most_bytes) {
  for (Window& window : windows_) {
    if (window.capacity() > most_bytes) window = {};
  }
}

void fail_on_write_to_input(std::size_t position, Role role) {
  if (role == Role::inout) {
    fail(
        "the kernel wrote to the \"halo\" of {}, whose rows belong to other blocks; use \"split\": "
        "false",
        argument_name(position));
  }
  fail(
      "the kernel wrote to {}, which it may only read: writes to an \"in\" or \"whole\" array are "
      "lost. Write to an \"out\" array instead, or make it \"inout\" or \"reduce\"",
      argument_name(position));
}

}  // namespace gpuherd
