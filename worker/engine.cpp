#include "gpuherd/worker/engine.hpp"

#include <algorithm>
#include <ranges>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/worker/array_io.hpp"
#include "gpuherd/worker/input_watch.hpp"
#include "gpuherd/worker/reach_probe.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::steady_clock;

// A batch ends early enough for the dispatcher to send more while the next one runs.
constexpr std::size_t kMostTilesPerWait = 64;
constexpr std::uint64_t kMostBytesPerWait = kMiB;

// Each kernel is loaded by itself, and so has its own copy of its file's variables.
void refuse_shared_variables(const StepsJob& job, const KernelSources& sources) {
  std::map<const Kernel*, std::pair<const KernelLibrary::Found*, const KernelSource*>> kernels;
  for (std::size_t step = 0; step < job.kernels.size(); ++step) {
    const KernelLibrary::Found& found = job.kernels[step].used;
    if (const auto* call = std::get_if<KernelCall>(&job.list().steps[step]))
      kernels[found.kernel.get()] = {&found, sources.at(call->kernel).get()};
  }
  for (const auto& [writer, its_source] : std::views::values(kernels)) {
    for (const auto& [user, source] : std::views::values(kernels)) {
      const auto shared = std::ranges::find_first_of(writer->written_variables, user->variables);
      if (user == writer || shared == writer->written_variables.end() ||
          source->cuda.text != its_source->cuda.text)
        continue;
      fail(
          R"({} and {} both use the variable "{}", which steps cannot share; make it one of the "arrays")",
          its_source->entry, source->entry, *shared);
    }
  }
}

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
      mover_(*backend_),
      small_jobs_(*backend_, kernels_, pulse),
      streamed_(*backend_),
      pipeline_(*backend_, pulse, device, report_),
      steps_(*backend_, device, report_) {}

void Engine::run(RunTile order, const SharedObjects& objects, const KernelSources& sources) {
  const TileId id = order.tile;
  try {
    if (order.launch.steps) return run_steps(std::move(order), objects, sources);
    // A user's kernel may write anywhere, so it never runs beside another job's chunks.
    const bool user_kernel = !order.launch.is_built_in();
    if (order.job != pipeline_job_ && (user_kernel || pipeline_has_user_kernel_)) {
      pipeline_.drain();
      pipeline_has_user_kernel_ = false;
    }
    Tile tile = bind(std::move(order), objects, sources);
    if (tile.order.count == 0) return report_({.tile = id, .block = tile.block_rows()});
    const Launch& launch = tile.order.launch;
    if (tile.order.count != launch.rows() || !is_small_job(launch)) {
      flush();
      return run_alone(std::move(tile));
    }
    const bool is_short = tile.order.is_short;
    if (!is_short) flush();
    small_bytes_ += launch.bytes();
    small_tiles_.push_back(std::move(tile));
    if (!is_short || small_tiles_.size() == kMostTilesPerWait || small_bytes_ >= kMostBytesPerWait)
      flush();
  } catch (const std::exception&) {
    report_(failure_of(id, std::current_exception()));
  }
}

void Engine::run_alone(Tile tile) {
  if (!can_launch_directly(tile)) {
    pipeline_job_ = tile.order.job;
    pipeline_has_user_kernel_ = tile.source != nullptr;
    return pipeline_.add(std::move(tile));
  }
  const RunTile& order = tile.order;
  if (backend_->host_access() == HostAccess::over_the_bus && order.launch.is_built_in() &&
      routes_.should_copy(order.tile, order.count * order.launch.row_bytes()))
    return stream(tile);
  launch_directly(tile);
}

void Engine::stream(const Tile& tile) {
  const Clock::time_point start = Clock::now();
  try {
    const Pulse::Deadline deadline = pulse_.expect_result(true);
    streamed_.run(tile);
  } catch (const OutOfMemory&) {
    return launch_directly(tile);
  }
  report_({tile.order.tile, TileOutcome::done, Clock::now() - start});
}

void Engine::run_steps(RunTile order, const SharedObjects& objects, const KernelSources& sources) {
  drain();
  StepsJob job{.order = std::move(order)};
  const Launch& launch = job.order.launch;
  const bool is_alone = job.order.team.members.size() == 1;
  for (const Step& step : job.list().steps) {
    StepsJob::Kernels& kernels = job.kernels.emplace_back();
    const auto* call = std::get_if<KernelCall>(&step);
    if (call == nullptr) continue;
    KernelCall unsplit = *call;
    unsplit.geometry.split = Split::no;
    blaming_step(job.kernels.size() - 1, [&] {
      kernels.used = kernels_.find(is_alone && !launch.verify ? unsplit : *call, sources);
      if (launch.verify) kernels.unsplit = kernels_.find(unsplit, sources);
    });
  }
  refuse_shared_variables(job, sources);
  job.bindings = bind_arrays(launch, objects, *backend_);
  if (!is_alone) {
    job.table = objects.at(job.order.team.table);
    job.table->prepare_buffer(*backend_);
  }
  steps_.start(std::move(job));
}

Tile Engine::bind(RunTile order, const SharedObjects& objects, const KernelSources& sources) {
  Tile tile{std::move(order)};
  Launch& launch = tile.order.launch;
  if (tile.order.closing) launch.geometry.split = Split::no;
  tile.holds_all_inputs = !launch.verify && hold_inputs_instead_of_probing(launch);
  const bool runs_kernel = !tile.order.closing || launch.verify;
  if (runs_kernel) {
    KernelLibrary::Found found = kernels_.find(launch, sources);
    tile.kernel = std::move(found.kernel);
    tile.unprotected = std::move(found.unprotected);
  }
  if (!launch.is_built_in()) tile.source = sources.at(launch.kernel);
  if (tile.order.count == 0) return tile;
  if (runs_kernel && tile.order.first % tile.cut_down_to(1) != 0)
    fail("the kernel's blocks differ in size between devices; give it a \"block\"");

  tile.bindings = bind_arrays(launch, objects, *backend_);
  launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role != Role::whole || !runs_kernel) return;
    std::shared_ptr<const DeviceMemory>& table = tables_[tile.order.job][i];
    if (!table) table = upload_table(tile, i);
    tile.bindings[i].table = table;
  });
  return tile;
}

std::shared_ptr<const DeviceMemory> Engine::upload_table(const Tile& tile, std::size_t argument) {
  flush();
  const ArrayHome& home = tile.bindings[argument].source;
  const BoundArray& array = home.array;
  try {
    std::shared_ptr<const DeviceMemory> table = backend_->allocate(array.bytes(), 0);
    mover_.complete([&] { mover_.load({table.get(), 0, {0, array.bytes()}}, home); });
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
  bool watches_table = false;
  for (std::size_t i = 0; i < tile.bindings.size(); ++i)
    watches_table |= tile.is_watched(i) && tile.bindings[i].table;
  return !launch.uses_files() && short_or_trusted && !watches_table &&
         tile.runs_in_place(backend_->host_access());
}

void Engine::launch_directly(const Tile& tile) {
  const RunTile& order = tile.order;
  InputWatch watch;
  std::vector<KernelArgument> arguments = tile.arguments();
  order.launch.for_each_array_at([&](std::size_t i, const BoundArray& array) {
    if (array.role == Role::whole) return;
    const std::span<std::byte> rows =
        tile.bindings[i].source.span(array.bytes_of_rows(tile.rows()));
    arguments[i] = HostArray{rows, array.role == Role::out};
    if (tile.is_watched(i)) watch.watch(i, rows);
  });
  const Clock::time_point start = Clock::now();
  {
    const Pulse::Deadline deadline = pulse_.expect_result(order.launch.is_built_in());
    mover_.complete([&] {
      mover_.stream().launch(*tile.kernel, arguments, order.launch.geometry, tile.rows());
    });
  }
  watch.verify();
  report_({order.tile, TileOutcome::done, Clock::now() - start});
}

void Engine::flush() {
  if (small_tiles_.empty()) return;
  std::vector<Tile> tiles = std::exchange(small_tiles_, {});
  small_bytes_ = 0;
  std::vector<BoundSmallJob> jobs;
  jobs.reserve(tiles.size());
  for (const Tile& tile : tiles) jobs.push_back({&tile, SmallJob::of(tile.order.launch)});
  const Clock::time_point start = Clock::now();
  bool are_done = false;
  try {
    are_done = small_jobs_.run(jobs);
  } catch (const std::exception&) {
    for (const Tile& tile : tiles) report_(failure_of(tile.order.tile, std::current_exception()));
    return;
  }
  const Clock::duration each = (Clock::now() - start) / std::ssize(tiles);
  for (Tile& tile : tiles) {
    const TileId id = tile.order.tile;
    try {
      are_done ? report_({id, TileOutcome::done, each}) : run_alone(std::move(tile));
      if (!are_done) pipeline_.drain();
    } catch (const std::exception&) {
      report_(failure_of(id, std::current_exception()));
    }
  }
}

void Engine::drain() {
  flush();
  pipeline_.drain();
}

void Engine::forget(WorkId job) {
  pipeline_.drop(job);
  steps_.drop(job);
  tables_.erase(job);
}

}  // namespace gpuherd
