#include "gpuherd/worker/lane.hpp"

#include <algorithm>
#include <bit>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/kernels/grid.hpp"
#include "gpuherd/worker/array_io.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kGuardBytes = 4 * kKiB;
constexpr std::byte kGuardPattern{0xa5};

bool is_buffer(const BoundArray& array) {
  return array.storage == BoundArray::Storage::buffer;
}

// Sizes come in few steps, so that chunks of slowly growing size do not allocate each time.
std::size_t generous(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 4, kAlignment);
  return divide_rounding_up(std::max<std::size_t>(bytes, 1), step) * step;
}

}  // namespace

void Lane::run(const Tile& tile, std::uint64_t first, std::uint64_t count) {
  if (tile.order.job != cramped_job_) most_rows_ = UINT64_MAX;
  for (std::uint64_t done = 0; done < count;) {
    const std::uint64_t rows = std::min(most_rows_, count - done);
    try {
      run_piece(tile, first + done, rows);
      done += rows;
    } catch (const OutOfMemory& error) {
      if (stream_) stream_->wait();
      scratch_.clear();
      staging_.reset();
      if (rows <= tile.cut_down_to(1))
        fail<OutOfMemory>("{}, even for a single {}", error.what(), rows == 1 ? "row" : "block");
      most_rows_ = tile.cut_down_to(rows / 2);
      cramped_job_ = tile.order.job;
    }
  }
}

void Lane::run_piece(const Tile& tile, std::uint64_t first, std::uint64_t count) {
  if (!stream_) stream_ = backend_.make_stream();
  const bool in_place = tile.runs_in_place(backend_.host_access());
  std::vector<Slice> slices = lay_out(tile, first, count, in_place);
  if (!in_place) provide_device_memory(slices);
  for (const Slice& slice : slices) bring_in(tile, slice, first);
  compute(tile, slices, first, count);
  for (const Slice& slice : slices) bring_out(tile, slice, first);
}

std::vector<Lane::Slice> Lane::lay_out(const Tile& tile, std::uint64_t first, std::uint64_t count,
                                       bool in_place) {
  struct Place {
    std::size_t offset;
    std::size_t data_bytes;
    std::size_t guard_bytes;
  };
  std::vector<Slice> slices;
  std::vector<Place> places;
  std::size_t total = 0;
  for (std::size_t i = 0; i < tile.bindings.size(); ++i) {
    const auto* array = std::get_if<BoundArray>(&tile.order.launch.arguments[i]);
    if (array == nullptr || array->role == Role::whole) continue;
    const bool guarded = array->role == Role::out && !tile.order.launch.is_built_in() &&
                         !(in_place && is_buffer(*array));
    const Place place{total, is_buffer(*array) ? 0 : count * array->row_bytes(),
                      guarded ? kGuardBytes : 0};
    total += divide_rounding_up(place.data_bytes + place.guard_bytes, kAlignment) * kAlignment;
    slices.push_back({i, array});
    places.push_back(place);
  }
  if (!staging_ || staging_->bytes().size() < total) {
    staging_.reset();
    staging_ = backend_.allocate_pinned(generous(total));
  }
  for (std::size_t i = 0; i < slices.size(); ++i) {
    const std::span<std::byte> own = staging_->bytes().subspan(places[i].offset);
    slices[i].host = is_buffer(*slices[i].array)
                         ? tile.buffer_rows(slices[i].argument, first, count)
                         : own.first(places[i].data_bytes);
    slices[i].guard = own.subspan(places[i].data_bytes, places[i].guard_bytes);
  }
  return slices;
}

void Lane::provide_device_memory(std::vector<Slice>& slices) {
  const auto needed = [&](std::size_t i) { return slices[i].host.size() + slices[i].guard.size(); };
  bool fits = scratch_.size() >= slices.size();
  for (std::size_t i = 0; fits && i < slices.size(); ++i) fits = scratch_[i].bytes >= needed(i);
  if (!fits) {
    scratch_.clear();
    for (std::size_t i = 0; i < slices.size(); ++i) {
      scratch_.push_back({backend_.allocate(generous(needed(i))), generous(needed(i))});
    }
  }
  for (std::size_t i = 0; i < slices.size(); ++i) slices[i].device = scratch_[i].memory.get();
}

void Lane::bring_in(const Tile& tile, const Slice& slice, std::uint64_t first) {
  const BoundArray& array = *slice.array;
  if (array.role == Role::in && !is_buffer(array)) {
    read_elements(array, tile.bindings[slice.argument].source.get(), first * array.row_elements,
                  slice.host);
  }
  // What a user's kernel leaves unwritten is zero, never another job's data.
  if (!slice.guard.empty() && slice.device == nullptr) {
    std::ranges::fill(slice.host, std::byte{0});
    std::ranges::fill(slice.guard, kGuardPattern);
  }
}

// Fetching an input back costs as much as sending it, so a long job is only sampled.
bool Lane::is_due_for_watching(const Tile& tile, std::uint64_t count) {
  constexpr std::uint64_t kAlwaysWatchedBytes = 16 * kMiB;
  constexpr std::uint64_t kSampleEvery = 8;
  if (std::exchange(watched_job_, tile.order.job) != tile.order.job) pieces_run_ = bytes_run_ = 0;
  const bool due = pieces_run_++ % kSampleEvery == 0 || bytes_run_ < kAlwaysWatchedBytes;
  bytes_run_ += count * tile.order.launch.row_bytes();
  return due;
}

void Lane::fetch_watched(const Tile& tile, const std::vector<Slice>& slices, InputWatch& watch) {
  const auto fetch = [&](std::size_t argument, const DeviceMemory& memory,
                         std::span<const std::byte> original) {
    if (tile.bindings[argument].watched && !original.empty())
      stream_->download(watch.watch_copy(argument, original), memory, 0);
  };
  for (const Slice& slice : slices) {
    if (slice.device != nullptr) fetch(slice.argument, *slice.device, slice.host);
  }
  for (std::size_t i = 0; i < tile.bindings.size(); ++i) {
    if (const auto& table = tile.bindings[i].table) fetch(i, *table->memory, table->start);
  }
}

void Lane::compute(const Tile& tile, const std::vector<Slice>& slices, std::uint64_t first,
                   std::uint64_t count) {
  const Pulse::Deadline deadline = pulse_.expect_result(tile.order.launch.is_built_in());
  const bool watching = is_due_for_watching(tile, count);
  InputWatch watch;
  std::vector<KernelArgument> arguments(tile.bindings.size());
  for (std::size_t i = 0; i < tile.bindings.size(); ++i) {
    if (const auto* scalar = std::get_if<Scalar>(&tile.order.launch.arguments[i]))
      arguments[i] = *scalar;
    if (tile.bindings[i].table) arguments[i] = tile.bindings[i].table->memory.get();
  }
  for (const Slice& slice : slices) {
    const bool written = slice.array->role == Role::out;
    arguments[slice.argument] = HostArray{slice.host, written};
    if (slice.device != nullptr) {
      arguments[slice.argument] = slice.device;
      send_to_device(slice);
    } else if (watching && tile.bindings[slice.argument].watched) {
      watch.watch_in_place(slice.argument, slice.host);
    }
  }
  try {
    stream_->launch(*tile.kernel, arguments, first, count);
    for (const Slice& slice : slices) {
      if (slice.device == nullptr || slice.array->role != Role::out) continue;
      if (!slice.host.empty()) stream_->download(slice.host, *slice.device, 0);
      if (!slice.guard.empty()) stream_->download(slice.guard, *slice.device, slice.host.size());
    }
    if (watching) fetch_watched(tile, slices, watch);
  } catch (const Error&) {
    // Copies that are under way must not outlive the tile's claim on its buffers.
    stream_->wait();
    throw;
  }
  stream_->wait();
  watch.verify();
}

void Lane::send_to_device(const Slice& slice) {
  if (slice.array->role != Role::out && !slice.host.empty())
    stream_->upload(*slice.device, 0, slice.host);
  if (slice.guard.empty()) return;
  if (!slice.host.empty()) stream_->fill(*slice.device, 0, slice.host.size(), std::byte{0});
  stream_->fill(*slice.device, slice.host.size(), slice.guard.size(), kGuardPattern);
}

void Lane::bring_out(const Tile& tile, const Slice& slice, std::uint64_t first) {
  if (std::ranges::any_of(slice.guard, [](std::byte byte) { return byte != kGuardPattern; })) {
    fail<KernelFault>(
        "the kernel wrote out of bounds, past the end of argument {}; a thread whose "
        "number is `count` or more must do nothing",
        slice.argument + 1);
  }
  const BoundArray& array = *slice.array;
  if (array.role == Role::out && !is_buffer(array)) {
    write_elements(array, *tile.bindings[slice.argument].source, first * array.row_elements,
                   slice.host);
  }
}

}  // namespace gpuherd
