#include "gpuherd/worker/lane.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/worker/input_watch.hpp"
#include "gpuherd/worker/output_reads.hpp"
#include "gpuherd/worker/reach_probe.hpp"
#include "gpuherd/worker/reduction_probe.hpp"
#include "gpuherd/worker/verification.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kMostKeptBytes = 80 * kMiB;

void write_totals(const Tile& tile, const Totals& totals) {
  tile.order.launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role == Role::reduce) tile.bindings[i].destination.write(0, bytes_of(totals.at(i)));
  });
}

// What passes through pinned memory for these rows.
std::size_t staged_bytes(const Tile& tile, Interval rows, HostAccess access) {
  const Launch& launch = tile.order.launch;
  std::size_t total = 0;
  launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role == Role::whole) return;
    const bool is_staged =
        !tile.bindings[i].source.is_within_reach(access) || array.role == Role::reduce;
    total += is_staged ? aligned(total_size(launch.held_bytes(array, rows))) *
                             (array.role == Role::inout ? 2 : 1)
                       : 0;
    total += is_written(array.role) && !launch.is_built_in() ? 3 * kGuardBytes : 0;
  });
  return total;
}

Stage::Guards guards_for(const Tile& tile) {
  const Launch& launch = tile.order.launch;
  if (tile.holds_all_inputs) return Stage::Guards::thorough;
  // `verify` is there to show a wrong description.
  return launch.geometry.is_cut() && !launch.verify ? Stage::Guards::narrow_with_margin
                                                    : Stage::Guards::narrow;
}

}  // namespace

Totals Lane::run(const Tile& tile, Interval rows) {
  const Launch& launch = tile.order.launch;
  Totals totals;
  if (tile.order.closing) {
    write_totals(tile, *tile.order.closing);
    if (!launch.verify) return totals;
  }
  if (tile.order.job != cramped_job_) most_rows_ = UINT64_MAX;
  while (!rows.empty()) {
    const Interval piece{
        rows.begin,
        rows.begin + std::min(launch.geometry.is_split() ? most_rows_ : UINT64_MAX, rows.size())};
    try {
      if (piece.begin == 0 && launch.geometry.is_split()) probe(tile, piece);
      if (tile.runs_in_place(backend_.host_access())) {
        run_in_place(tile, piece);
      } else {
        add_to_totals(launch, totals, run_on_copies(tile, piece));
      }
      rows.begin = piece.end;
    } catch (const OutOfMemory& error) {
      stage_.shrink(0);
      mover_.release_memory();
      if (!launch.geometry.is_split())
        fail<OutOfMemory>("{}; unsplit, the arrays need {} at once", error.what(),
                          format_size(launch.bytes()));
      if (piece.size() <= tile.cut_down_to(1))
        fail<OutOfMemory>("{}, even for a single {}", error.what(),
                          piece.size() == 1 ? "row" : "block");
      most_rows_ = tile.cut_down_to(piece.size() / 2);
      cramped_job_ = tile.order.job;
    } catch (const KernelFault&) {
      throw;
    } catch (const Error&) {
      stage_.shrink(kMostKeptBytes);
      throw;
    }
  }
  stage_.shrink(kMostKeptBytes);
  return totals;
}

Stage::Load Lane::loader_for(const Tile& tile) {
  return [this, &tile](std::size_t i, const DeviceRange& to) {
    const ArrayHome& home = tile.bindings[i].source;
    if (home.array.role != Role::out || !home.is_buffer()) return mover_.load(to, home);
    mover_.send(to, [&](std::span<std::byte> piece, std::uint64_t at) { home.read(at, piece); });
  };
}

void Lane::probe(const Tile& tile, Interval piece) {
  const Launch& launch = tile.order.launch;
  if (launch.is_plain()) return;
  const Geometry& geometry = launch.geometry;
  const ProbedCall probed{launch, *tile.kernel, tile.arguments(), tile.unprotected,
                          loader_for(tile)};
  const Interval all{0, launch.rows()};
  if (geometry.is_cut() && piece != all && !tile.holds_all_inputs) {
    probe_reach(mover_, stage_, probed, all);
  } else if (geometry.grid.size() == 1 && all.end % tile.block_rows() != 0) {
    // Threads beyond the grid may read beyond the arrays.
    probe_reach(mover_, stage_, probed, {all.end - (all.end % tile.block_rows()), all.end});
  }
  if (piece != all) probe_reductions(mover_, stage_, probed, all, tile.block_rows());
}

void Lane::run_in_place(const Tile& tile, Interval rows) {
  const Launch& launch = tile.order.launch;
  struct Slice {
    std::size_t argument;
    std::span<std::byte> values;
    std::span<std::byte> guard;  // follows a user kernel's output, to show an overrun
  };
  std::vector<Slice> outputs;
  std::vector<KernelArgument> arguments = tile.arguments();
  std::span<std::byte> free = mover_.lend(staged_bytes(tile, rows, backend_.host_access()));
  const bool watching = is_due_for_watching(tile, rows);
  InputWatch watch;
  launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role == Role::whole) return;
    const ArrayHome& home = tile.bindings[i].source;
    const Interval bytes = array.bytes_of_rows(rows);
    const std::span<std::byte> values =
        home.is_buffer() ? home.span(bytes) : free.first(bytes.size());
    arguments[i] = HostArray{values, array.role == Role::out};
    if (!home.is_buffer()) {
      const bool is_guarded = array.role == Role::out && !launch.is_built_in();
      const std::span<std::byte> guard = free.subspan(values.size(), is_guarded ? kGuardBytes : 0);
      free = free.subspan(aligned(values.size() + guard.size()));
      array.role == Role::in ? home.read(bytes.begin, values)
                             : outputs.push_back({i, values, guard});
      if (is_guarded) std::ranges::fill(values, std::byte{0});
      std::ranges::fill(guard, kPoisons[0]);
    }
    if (watching && tile.is_watched(i)) watch.watch(i, values);
  });
  {
    const Pulse::Deadline deadline = pulse_.expect_result(launch.is_built_in());
    mover_.complete(
        [&] { mover_.stream().launch(*tile.kernel, arguments, launch.geometry, rows); });
  }
  watch.verify();
  for (const auto& [i, values, guard] : outputs) {
    if (!is_filled_with(guard, kPoisons[0])) fail_on_stray_write(argument_name(i), true, false);
    const ArrayHome& home = tile.bindings[i].destination;
    home.write(home.array.bytes_of_rows(rows).begin, values);
  }
  // Last, since it takes the memory that the outputs lay in.
  if (watching) mover_.complete([&] { watch_copies(tile, {}); });
}

Totals Lane::run_on_copies(const Tile& tile, Interval rows) {
  const Launch& launch = tile.order.launch;
  std::vector<KernelArgument> arguments = tile.arguments();
  stage_.set_up(launch, rows, guards_for(tile), arguments);
  mover_.expect(staged_bytes(tile, rows, backend_.host_access()));
  Totals totals(launch.has(Role::reduce) && !tile.order.closing ? arguments.size() : 0);
  const auto launch_kernel = [&] {
    mover_.stream().restart(*tile.kernel);
    mover_.stream().launch(*tile.kernel, arguments, launch.geometry, rows);
  };
  // With another poison, `verify` also sees a read beyond an array.
  const std::byte poison = kPoisons.at(tile.order.closing ? 1 : 0);
  const auto fill = [&] { stage_.fill(mover_, launch, rows, loader_for(tile), poison); };
  if (!tile.order.closing) check_outputs_unread(mover_, stage_, tile, rows, fill, launch_kernel);
  mover_.complete([&] {
    fill();
    const Pulse::Deadline deadline = pulse_.expect_result(launch.is_built_in());
    launch_kernel();
    stage_.check_guards(mover_, launch, poison);
    if (is_due_for_watching(tile, rows)) watch_copies(tile, rows);
    launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
      if (!is_written(array.role)) return;
      const ArrayHome& home = tile.bindings[i].destination;
      for (const DeviceRange& own : stage_[i].ranges(launch.own_bytes(array, rows))) {
        if (tile.order.closing) {
          verify_array(mover_, own, home, argument_name(i), is_rounded(array));
        } else if (array.role == Role::reduce) {
          mover_.fetch({own}, totals[i]);
        } else {
          mover_.store(own, home);
        }
      }
    });
    // A slow disk is no hung device, so the writing comes after the deadline.
    mover_.stream().wait();
  });
  return totals;
}

// Fetching an input back costs as much as sending it, so a long job is only sampled.
bool Lane::is_due_for_watching(const Tile& tile, Interval rows) {
  constexpr std::uint64_t kAlwaysWatchedBytes = 16 * kMiB;
  constexpr std::uint64_t kSampleEvery = 8;
  if (std::ranges::count(tile.unprotected, true) == 0) return false;
  if (std::exchange(watched_job_, tile.order.job) != tile.order.job) pieces_run_ = bytes_run_ = 0;
  const bool due = pieces_run_++ % kSampleEvery == 0 || bytes_run_ < kAlwaysWatchedBytes;
  bytes_run_ += rows.size() * tile.order.launch.row_bytes();
  return due;
}

// The tables, and the windows of these rows.
void Lane::watch_copies(const Tile& tile, Interval rows) {
  tile.order.launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    const Tile::Binding& binding = tile.bindings[i];
    if (!tile.is_watched(i) || (!binding.table && rows.empty())) return;
    const auto compare = [i, &binding](Bytes piece, std::uint64_t at) {
      std::vector<std::byte> original(piece.size());
      binding.source.read(at, original);
      if (std::memcmp(piece.data(), original.data(), piece.size()) != 0)
        fail_on_write_to_input(i, Role::in);
    };
    if (binding.table)
      return mover_.fetch(
          {binding.table.get(), 0, {0, std::min(array.bytes(), kWatchedTableBytes)}}, compare);
    for (const DeviceRange& copy : stage_[i].ranges()) mover_.fetch(copy, compare);
  });
}

}  // namespace gpuherd
