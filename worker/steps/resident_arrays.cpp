#include "gpuherd/worker/steps/resident_arrays.hpp"

#include <future>

#include "gpuherd/common/text/units.hpp"
#include "gpuherd/worker/verification.hpp"

namespace gpuherd {

ResidentArrays::ResidentArrays(StepsTools& tools, const StepsJob& job, const Team& team,
                               const Division& division)
    : tools_(tools), job_(job), team_(team), arrays_(job.bindings.size()) {
  std::vector<Piece> pieces;
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    arrays_[i].window = make_window(i, division.extents[i][team.me()]);
    arrays_[i].holdings.reset(division.extents[i]);
    add_pieces(pieces, window(i), window(i).parts(), job.bindings[i].source);
  }
  move_in_parallel(pieces, &Mover::load);
}

std::string ResidentArrays::name_of(std::size_t array) const {
  return fmt::format("\"{}\"", job_.list().names[array]);
}

Window ResidentArrays::make_window(std::size_t array, const Intervals& extent) {
  Window window;
  try {
    window.place(tools_.backend, {extent, job_.bindings[array].source.array.bytes(), kGuardBytes});
  } catch (const OutOfMemory& error) {
    fail(
        "{} needs {} on this device, beside the other arrays: {}", name_of(array),
        format_size(tools_.backend.has_flat_memory() ? total_size(extent) : hull_of(extent).size()),
        error.what());
  }
  tools_.exchanges.complete([&] { window.poison(tools_.exchanges, kPoisons[0]); });
  return window;
}

void ResidentArrays::add_pieces(std::vector<Piece>& pieces, const Window& window,
                                const Intervals& parts, const ArrayHome& home) {
  const bool is_on_disk = home.array.storage == BoundArray::Storage::file;
  const std::uint64_t most = is_on_disk ? 4 * kMiB : kGiB;
  for (Interval bytes : parts) {
    for (; !bytes.empty(); bytes.begin += most)
      pieces.push_back({window.part(bytes.within({bytes.begin, bytes.begin + most})), &home});
  }
}

void ResidentArrays::move_in_parallel(const std::vector<Piece>& pieces,
                                      void (Mover::*move)(const DeviceRange&, const ArrayHome&)) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&](Mover& mover) {
    for (std::size_t i = next++; i < pieces.size(); i = next++) {
      team_.throw_if_dropped();
      mover.complete([&] { (mover.*move)(pieces[i].range, *pieces[i].home); });
    }
  };
  std::uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.range.bytes.size();
  std::vector<std::future<void>> helpers;
  for (std::size_t i = 1; i < std::min<std::size_t>(tools_.loaders.size(), bytes / (4 * kMiB)); ++i)
    helpers.push_back(std::async(std::launch::async, work, std::ref(tools_.loaders[i])));
  work(tools_.loaders[0]);
  for (std::future<void>& helper : helpers) helper.get();
}

// One array at a time, so that only one is there twice.
void ResidentArrays::move_to(const Division& division, Courier& courier) {
  check_guards();
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    Resident& array = arrays_[i];
    const Intervals& extent = division.extents[i][team_.me()];
    std::optional<Window> moved;
    if (extent != array.window.parts()) {
      moved = make_window(i, extent);
      for (const DeviceRange& range : moved->ranges())
        array.window.copy_to(tools_.exchanges, range);
      tools_.exchanges.finish();
    }
    std::vector<Transfer> transfers;
    array.holdings.bring(division.extents[i], i, transfers);
    courier.exchange(
        transfers, [&](std::size_t) -> const Window& { return array.window; },
        [&](std::size_t) -> const Window& { return moved ? *moved : array.window; }, {});
    array.holdings.reset(division.extents[i]);
    if (moved) array.window = std::move(*moved);
  }
}

void ResidentArrays::check_guards() {
  tools_.exchanges.complete([&] {
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      window(i).check_guards(tools_.exchanges, kPoisons[0], [this, i](bool is_past_end) {
        fail_on_stray_write(name_of(i), is_past_end, true);
      });
    }
  });
}

void ResidentArrays::save() {
  std::vector<Piece> pieces;
  job_.order.launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (!is_written(array.role)) return;
    add_pieces(pieces, window(i), holdings(i).parts_of(team_.me()), job_.bindings[i].destination);
  });
  move_in_parallel(pieces, &Mover::store);
}

void ResidentArrays::verify() {
  // The rounding of a sum is carried into whatever is computed from it.
  bool may_be_off = false;
  job_.list().for_each_call([&](const KernelCall& call) {
    call.for_each_array([&](const BoundArray& array) { may_be_off |= is_rounded(array); });
  });
  Mover& mover = tools_.loaders[0];
  job_.order.launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (!is_written(array.role)) return;
    mover.complete([&] {
      verify_array(mover, window(i).all(), job_.bindings[i].destination, name_of(i), may_be_off);
    });
  });
}

}  // namespace gpuherd
