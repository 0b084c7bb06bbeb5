#include "gpuherd/worker/pipeline.hpp"

#include <algorithm>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/kernels/grid.hpp"

namespace gpuherd {
namespace {

// One core copies a tenth of what PCIe carries.
constexpr std::size_t kMostLanes = 16;
// All of these count a chunk's split arrays together.
constexpr std::uint64_t kSmallestChunk = 512 * kKiB;
constexpr std::uint64_t kUsualChunk = 4 * kMiB;
constexpr std::uint64_t kLargestChunk = 32 * kMiB;
// Such a chunk lies in many pieces, each with its own copies and guards.
constexpr std::uint64_t kChunkOfPlanes = kGiB;
// Keeps chunks aligned for wide accesses.
constexpr std::uint64_t kRowMultiple = 1024;
// So that a small job on one device is really split before it is compared.
constexpr std::uint64_t kLeastVerifiedChunks = 4;

std::vector<std::string> warnings_on_totals(const RunTile& order) {
  std::vector<std::string> warnings;
  order.launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (order.closing && array.role == Role::reduce)
      warnings.push_back(
          warning_on_reduction(array, argument_name(i), bytes_of(order.closing->at(i))));
  });
  std::erase(warnings, "");
  return warnings;
}

}  // namespace

std::size_t lanes_for(const DeviceView& device) {
  // A CPU device may compute in the thread that calls it, and must not get more cores that way.
  if (device.kind == DeviceKind::cpu)
    return std::clamp<std::size_t>(device.multiprocessors, 1, kMostLanes);
  return std::clamp<std::size_t>(allowed_cpu_count(), 3, kMostLanes);
}

Pipeline::Pipeline(Backend& backend, Pulse& pulse, const DeviceView& device, ReportTile report)
    : backend_(backend),
      pulse_(pulse),
      report_(std::move(report)),
      lane_count_(lanes_for(device)),
      resident_threads_(device.resident_threads) {}

Pipeline::~Pipeline() {
  const std::scoped_lock lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

std::uint64_t Pipeline::chunk_rows_for(const Tile& tile) const {
  const Launch& launch = tile.order.launch;
  if (!launch.geometry.is_split()) return tile.order.count;
  const std::uint64_t row_bytes = std::max<std::uint64_t>(launch.row_bytes(), 1);
  const std::uint64_t even_share = divide_rounding_up(tile.order.count, lane_count_);
  std::uint64_t rows = std::clamp(even_share, kSmallestChunk / row_bytes, kUsualChunk / row_bytes);
  // Wide rows need larger chunks for the lanes together to fill the device.
  rows =
      std::max(rows, std::min(resident_threads_ / lane_count_ / launch.geometry.threads_per_row(),
                              kLargestChunk / row_bytes));
  // Each chunk moves its halos and its reductions once more.
  std::uint64_t repeated_bytes = launch.bytes_in(Role::reduce);
  launch.for_each_array([&](const BoundArray& array) {
    const Planes planes = array.planes();
    repeated_bytes += std::min(2 * array.use.halo, planes.rows) * planes.row_bytes;
  });
  if (launch.has_planes()) rows = kChunkOfPlanes / row_bytes;
  rows = std::max(rows, std::min(4 * repeated_bytes, kLargestChunk) / row_bytes);
  if (rows > kRowMultiple) rows = round_up(rows, kRowMultiple);
  const std::uint64_t block = tile.block_rows();
  if (block * row_bytes <= kLargestChunk) rows = std::max(rows, block);
  if (launch.geometry.grid.size() > 1) rows = std::min(rows, block * UINT16_MAX);
  if (launch.verify) rows = std::min(rows, launch.rows() / kLeastVerifiedChunks);
  return tile.cut_down_to(std::max<std::uint64_t>(rows, 1));
}

void Pipeline::add(Tile tile) {
  const std::uint64_t chunk_rows = chunk_rows_for(tile);
  const TileEnded result{.tile = tile.order.tile, .warnings = warnings_on_totals(tile.order)};
  const std::scoped_lock lock(mutex_);
  while (threads_.size() < lane_count_) {
    threads_.emplace_back([this, number = threads_.size()] { work(number); });
  }
  entries_.push_back({.tile = std::move(tile), .chunk_rows = chunk_rows, .result = result});
  changed_.notify_all();
}

void Pipeline::drop(WorkId job) {
  const std::scoped_lock lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->tile.order.job != job || !entry->has_rows_left()) continue;
    entry->rows_taken = entry->tile.order.count;
    entry->result.outcome = TileOutcome::dropped;
    finish_if_done(entry);
  }
}

void Pipeline::drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return entries_.empty(); });
}

Pipeline::Entries::iterator Pipeline::next_with_work(std::size_t lane_number) {
  return std::ranges::find_if(entries_, [&](const Entry& entry) {
    // Only one lane grows for planes, or for rows or blocks that are larger than any chunk.
    const Launch& launch = entry.tile.order.launch;
    const bool is_large =
        launch.has_planes() || entry.tile.cut_down_to(1) * launch.row_bytes() > kLargestChunk;
    return entry.has_rows_left() && (lane_number == 0 || !is_large);
  });
}

void Pipeline::work(std::size_t lane_number) {
  Lane lane(backend_, pulse_);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return closing_ || next_with_work(lane_number) != entries_.end(); });
    if (closing_) return;
    const auto entry = next_with_work(lane_number);
    const RunTile& order = entry->tile.order;
    if (entry->rows_taken == 0) entry->started_at = Clock::now();
    const std::uint64_t first = order.first + entry->rows_taken;
    const std::uint64_t count = std::min(entry->chunk_rows, order.count - entry->rows_taken);
    entry->rows_taken += count;
    ++entry->lanes_at_work;

    lock.unlock();
    std::exception_ptr error;
    Totals totals;
    try {
      totals = lane.run(entry->tile, {first, first + count});
    } catch (const std::exception&) {
      error = std::current_exception();
    }
    lock.lock();

    --entry->lanes_at_work;
    if (!totals.empty()) add_to_totals(order.launch, entry->result.totals, std::move(totals));
    if (error) {
      entry->rows_taken = order.count;
      entry->result = failure_of(order.tile, error);
      // The other lanes may never come back from a fault.
      if (entry->result.outcome == TileOutcome::fault) report_(entry->result);
    }
    finish_if_done(entry);
  }
}

void Pipeline::finish_if_done(Entries::iterator entry) {
  if (entry->has_rows_left() || entry->lanes_at_work > 0) return;
  // Tiles overlap, and the time that they share counts only once.
  const Clock::time_point now = Clock::now();
  entry->result.busy = now - std::max(entry->started_at, std::exchange(last_finished_at_, now));
  report_(entry->result);
  entries_.erase(entry);
  if (entries_.empty()) changed_.notify_all();
}

}  // namespace gpuherd
