#include "gpuherd/worker/engine.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/worker/array_io.hpp"

namespace gpuherd {
namespace {

// A batch ends early enough for the dispatcher to send more while the next one runs.
constexpr std::size_t kMostTilesPerWait = 64;
constexpr std::uint64_t kMostBytesPerWait = kMiB;

}  // namespace

Engine::Engine(std::unique_ptr<Backend> backend, const DeviceView& device, Pulse& pulse,
               const std::string& cache_folder, ReportTile report)
    : backend_(std::move(backend)),
      pulse_(pulse),
      report_([this, report = std::move(report)](const TileEnded& result) {
        routes_.on_ended(result);
        report(result);
      }),
      kernels_(*backend_, pulse, cache_folder),
      stream_(backend_->make_stream()),
      pipeline_(*backend_, pulse, device, report_) {}

void Engine::run(RunTile order, const SharedObjects& objects, const KernelSources& sources) {
  const TileId id = order.tile;
  try {
    // A user's kernel may write anywhere, so it never runs beside another job's chunks.
    const bool user_kernel = !order.launch.is_built_in();
    if (order.job != pipeline_job_ && (user_kernel || pipeline_has_user_kernel_)) {
      pipeline_.drain();
      pipeline_has_user_kernel_ = false;
    }
    Tile tile = bind(std::move(order), objects, sources);
    if (tile.order.count > 0 && backend_->host_access() == HostAccess::over_the_bus &&
        can_launch_directly(tile)) {
      tile.prefers_copies =
          routes_.should_copy(id, tile.order.count * tile.order.launch.row_bytes());
    }
    if (tile.order.count == 0) {
      report_({.tile = id, .block = tile.kernel->shape().block_rows()});
    } else if (can_launch_directly(tile)) {
      launch_directly(std::move(tile));
    } else {
      flush();
      pipeline_job_ = tile.order.job;
      pipeline_has_user_kernel_ = user_kernel;
      const bool instead_of_in_place = tile.prefers_copies;
      pipeline_.add(std::move(tile));
      // Alone on the bus, as it would be in place, so that the two routes' times compare.
      if (instead_of_in_place) pipeline_.drain();
    }
  } catch (const std::exception&) {
    report_(failure_of(id, std::current_exception()));
  }
}

Tile Engine::bind(RunTile order, const SharedObjects& objects, const KernelSources& sources) {
  Tile tile{std::move(order)};
  const Launch& launch = tile.order.launch;
  const KernelLibrary::Entry& entry = kernels_.find(launch, sources);
  tile.kernel = entry.kernel;
  if (tile.order.count == 0) return tile;
  const LaunchShape& shape = tile.kernel->shape();
  if (shape.needs_whole_blocks() && tile.order.first % shape.block_rows() != 0)
    fail("the kernel's blocks differ in size between devices; give it a \"block\"");
  tile.bindings.resize(launch.arguments.size());
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const auto* array = std::get_if<BoundArray>(&launch.arguments[i]);
    if (array == nullptr || array->storage == BoundArray::Storage::sequence) continue;
    tile.bindings[i].watched =
        array->role != Role::out && entry.signature && entry.signature->may_write(i);
    tile.bindings[i].source = objects.at(array->share);
    if (array->storage == BoundArray::Storage::buffer)
      tile.bindings[i].source->prepare_buffer(*backend_);
    if (array->role != Role::whole) continue;
    std::shared_ptr<const Tile::Table>& table = tables_[tile.order.job][i];
    if (!table) table = upload_table(tile, i);
    tile.bindings[i].table = table;
  }
  return tile;
}

std::shared_ptr<const Tile::Table> Engine::upload_table(const Tile& tile, std::size_t argument) {
  constexpr std::uint64_t kPiece = 8 * kMiB;
  constexpr std::uint64_t kWatchedBytes = kMiB;
  flush();
  const auto& array = std::get<BoundArray>(tile.order.launch.arguments[argument]);
  const bool in_buffer = array.storage == BoundArray::Storage::buffer;
  try {
    auto table = std::make_shared<Tile::Table>(Tile::Table{backend_->allocate(array.bytes())});
    std::vector<std::byte> staging(in_buffer ? 0 : std::min(kPiece, array.bytes()));
    for (std::uint64_t offset = 0; offset < array.bytes(); offset += kPiece) {
      const std::uint64_t bytes = std::min(kPiece, array.bytes() - offset);
      const std::span<std::byte> piece =
          in_buffer ? tile.buffer_rows(argument, 0, array.rows).subspan(offset, bytes)
                    : std::span(staging).first(bytes);
      if (!in_buffer) {
        read_elements(array, tile.bindings[argument].source.get(), offset / size_of(array.dtype),
                      piece);
      }
      if (offset == 0 && tile.bindings[argument].watched)
        table->start.assign(piece.data(), piece.data() + std::min(kWatchedBytes, bytes));
      stream_->upload(*table->memory, offset, piece);
      stream_->wait();
    }
    return table;
  } catch (const OutOfMemory&) {
    fail("argument {}, a \"whole\" array of {}, does not fit into the device's free memory",
         argument + 1, format_size(array.bytes()));
  }
}

bool Engine::can_launch_directly(const Tile& tile) const {
  const Launch& launch = tile.order.launch;
  const bool short_or_trusted =
      launch.is_built_in() || launch.rows() * launch.row_bytes() <= kMostBytesPerWait;
  const bool watches_table = std::ranges::any_of(
      tile.bindings, [](const Tile::Binding& binding) { return binding.watched && binding.table; });
  return !launch.uses_files() && short_or_trusted && !watches_table &&
         tile.runs_in_place(backend_->host_access());
}

void Engine::launch_directly(Tile tile) {
  const RunTile& order = tile.order;
  const std::uint64_t bytes = order.count * order.launch.row_bytes();
  // Short jobs ahead of a long tile must not wait for it to be reported.
  if (bytes >= kMostBytesPerWait) flush();
  InputWatch watch;
  std::vector<KernelArgument> arguments;
  arguments.reserve(tile.bindings.size());
  for (std::size_t i = 0; i < tile.bindings.size(); ++i) {
    if (const auto* scalar = std::get_if<Scalar>(&order.launch.arguments[i])) {
      arguments.emplace_back(*scalar);
    } else if (tile.bindings[i].table) {
      arguments.emplace_back(tile.bindings[i].table->memory.get());
    } else {
      const bool written = std::get<BoundArray>(order.launch.arguments[i]).role == Role::out;
      const std::span<std::byte> rows = tile.buffer_rows(i, order.first, order.count);
      arguments.emplace_back(HostArray{rows, written});
      if (tile.bindings[i].watched) watch.watch_in_place(i, rows);
    }
  }
  if (launched_.empty()) first_launched_at_ = std::chrono::steady_clock::now();
  {
    const Pulse::Deadline deadline = pulse_.expect_result(order.launch.is_built_in());
    stream_->launch(*tile.kernel, arguments, order.first, order.count);
  }
  launched_.push_back(std::move(tile));
  watches_.push_back(std::move(watch));
  launched_bytes_ += bytes;
  if (launched_.size() >= kMostTilesPerWait || launched_bytes_ >= kMostBytesPerWait) flush();
}

void Engine::flush() {
  if (launched_.empty()) return;
  std::exception_ptr error;
  try {
    const Pulse::Deadline deadline = pulse_.expect_result(std::ranges::all_of(
        launched_, [](const Tile& tile) { return tile.order.launch.is_built_in(); }));
    stream_->wait();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  const std::chrono::nanoseconds each =
      (std::chrono::steady_clock::now() - first_launched_at_) / std::ssize(launched_);
  for (std::size_t launch = 0; launch < launched_.size(); ++launch) {
    const TileId tile = launched_[launch].order.tile;
    try {
      if (error) std::rethrow_exception(error);
      verify_inputs(launch);
      report_({tile, TileOutcome::done, each});
    } catch (const std::exception&) {
      report_(failure_of(tile, std::current_exception()));
    }
  }
  launched_.clear();
  watches_.clear();
  launched_bytes_ = 0;
}

void Engine::verify_inputs(std::size_t launch) const try {
  watches_[launch].verify();
} catch (const Error&) {
  // It may have been another job of the batch, whose output that buffer is.
  bool is_an_output = false;
  launched_[launch].order.launch.for_each_array([&](const BoundArray& input) {
    for (const Tile& other : launched_) {
      if (other.order.job == launched_[launch].order.job) continue;
      other.order.launch.for_each_array([&](const BoundArray& output) {
        is_an_output |=
            input.role != Role::out && output.role == Role::out && input.overlaps(output);
      });
    }
  });
  if (!is_an_output) throw;
}

void Engine::drain() {
  flush();
  pipeline_.drain();
}

void Engine::forget(WorkId job) {
  pipeline_.drop(job);
  tables_.erase(job);
}

}  // namespace gpuherd
