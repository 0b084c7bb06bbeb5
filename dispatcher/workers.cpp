#include "gpuherd/dispatcher/workers.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

constexpr int kPingsPerTimeout = 4;
constexpr std::size_t kMostKernelsPerWorker = 256;
constexpr std::size_t kMostPastTiles = 50'000;

Environment environment_for(const Device& device, Environment environment) {
  if (device.view().vendor == Vendor::nvidia && device.uuid)
    show_only(environment, {&device}, true);
  if (const DeviceView* view = device.view_for(Api::opencl))
    use_only_opencl_driver(environment, view->library);
  return environment;
}

WorkerExit::Cause cause_of(int status) {
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const bool from_outside =
      signal == SIGKILL || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  return from_outside ? WorkerExit::Cause::killed : WorkerExit::Cause::crashed;
}

}  // namespace

Workers::Workers(const Core& core)
    : core_(core), workers_(core.site.devices.size()), pulse_timer_(core.loop) {}

std::unique_ptr<Workers::Worker> Workers::spawn(DeviceIndex device) {
  const Site& site = core_.site;
  auto [pulse, workers_end] = socket_pair();
  auto worker = std::make_unique<Worker>();
  worker->pulse = std::move(pulse);
  worker->helper.emplace(core_.loop,
                         Helper::Options{"gpuherd-worker",
                                         {"serve", site.devices[device].id},
                                         environment_for(site.devices[device], site.environment),
                                         workers_end.get()},
                         each<TileEnded>([this, device](const TileEnded& report, Channel&) {
                           on_tile_ended(device, report);
                         }),
                         [this, device](int status) { on_exited(device, status); });
  worker->helper->link().send(
      WorkerOrder(AssignDevice{kProtocolVersion, site.devices[device], site.folder.kernel_cache(),
                               site.settings.hang_timeout}));
  return worker;
}

void Workers::start(DeviceIndex device) {
  try {
    workers_[device] = spawn(device);
  } catch (const Error& error) {
    log("{}: {}", core_.site.devices[device].id, error.what());
    // Later, since decisions for this worker may still follow in the same batch.
    core_.loop.post([this, device, what = std::string(error.what())] {
      core_.scheduler.on_worker_exited(device, {WorkerExit::Cause::device_failed, what},
                                       EventLoop::now());
    });
  }
}

void Workers::kill(DeviceIndex device) {
  if (workers_[device]) workers_[device]->helper->process().signal(SIGKILL);
}

void Workers::kill_all() {
  for (DeviceIndex device = 0; device < workers_.size(); ++device) kill(device);
  for (const auto& worker : workers_) {
    if (worker && wait_for_exit(worker->helper->process().pid(), std::chrono::seconds(5)))
      worker->helper->process().reap();
  }
}

void Workers::on_exited(DeviceIndex device, int status) {
  const std::string what = "the worker " + describe_exit(status);
  if (core_.scheduler.kernels().worker(device).is_up())
    log("{}: {}", core_.site.devices[device].id, what);
  core_.scheduler.on_worker_exited(device, {cause_of(status), what}, EventLoop::now());
  workers_[device].reset();
}

void Workers::on_tile_ended(DeviceIndex device, const TileEnded& report) {
  workers_[device]->has_answered = true;
  if (report.outcome >= TileOutcome::fault)
    log("{}: {}", core_.site.devices[device].id, report.message);
  const auto& flights = core_.scheduler.kernels().worker(device).flights();
  const auto flight = std::ranges::find(flights, report.tile, &Flight::tile);
  if (flight != flights.end() && !flight->is_warm_up() && report.outcome == TileOutcome::done) {
    if (history_.size() == kMostPastTiles) history_.pop_front();
    const std::int64_t now = microseconds_now();
    history_.push_back({flight->job, device, flight->piece.first, flight->piece.count,
                        now - std::chrono::ceil<std::chrono::microseconds>(report.busy).count(),
                        now});
  }
  core_.scheduler.on_tile_ended(device, report, EventLoop::now());
}

std::shared_ptr<const SharedFile> Workers::share(Fd fd, std::string path) {
  const auto withdraw = [this](const SharedFile* file) {
    const std::unique_ptr<const SharedFile> owned(file);
    for (const auto& worker : workers_) {
      if (worker && worker->shares.erase(file->id) > 0)
        worker->helper->link().send(WorkerOrder(RemoveShare{file->id}));
    }
  };
  return {new SharedFile{++last_share_, std::move(fd), std::move(path)}, withdraw};
}

void Workers::introduce(Worker& worker, const KernelRun& run) {
  Link& link = worker.helper->link();
  for (const auto& file : run.files) {
    if (worker.shares.contains(file->id)) continue;
    link.send(WorkerOrder(AddShare{file->id, file->path}), std::array{file->fd.get()});
    worker.shares.insert(file->id);
  }
  if (!run.source || std::ranges::find(worker.kernels, run.launch.kernel) != worker.kernels.end())
    return;
  if (worker.kernels.size() == kMostKernelsPerWorker) {
    link.send(WorkerOrder(RemoveKernel{worker.kernels.back()}));
    worker.kernels.pop_back();
  }
  link.send(WorkerOrder(DefineKernel{*run.source}));
  worker.kernels.push_front(run.launch.kernel);
}

void Workers::send(const SendTile& tile, const KernelRun& run) {
  Worker* worker = workers_[tile.device].get();
  if (worker == nullptr) return;
  try {
    introduce(*worker, run);
    const Api api = run.needs.view_on(core_.site.devices[tile.device])->api;
    worker->helper->link().send(
        WorkerOrder(RunTile{tile.tile, tile.job, api, tile.first, tile.count, run.launch}));
  } catch (const Error& error) {
    core_.scheduler.on_tile_ended(
        tile.device, {tile.tile, TileOutcome::job_error, {}, error.what()}, EventLoop::now());
  }
  if (!pulse_timer_.is_set()) {
    pulse_timer_.set(Seconds(core_.site.settings.hang_timeout) / kPingsPerTimeout,
                     [this] { check_pulses(); });
  }
}

void Workers::drop(const DropTiles& tiles) {
  if (workers_[tiles.device])
    workers_[tiles.device]->helper->link().send(WorkerOrder(ForgetJob{tiles.job}));
}

void Workers::finish(JobId job, const KernelRun& run) {
  bool has_tables = false;
  run.launch.for_each_array(
      [&](const BoundArray& array) { has_tables |= array.role == Role::whole; });
  for (DeviceIndex device = 0; has_tables && device < workers_.size(); ++device)
    drop({device, job});
}

// Only while some worker has tiles, so that an idle dispatcher never wakes.
void Workers::check_pulses() {
  bool any_busy = false;
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    Worker* worker = workers_[device].get();
    if (worker == nullptr) continue;
    std::array<char, 64> echoes{};
    const bool echoed = recv(worker->pulse.get(), echoes.data(), echoes.size(), MSG_DONTWAIT) > 0;
    const bool busy = !core_.scheduler.kernels().worker(device).flights().empty();
    if (std::exchange(worker->has_answered, false) || echoed || !busy) worker->unanswered_pings = 0;
    if (!busy) continue;
    any_busy = true;
    if (worker->unanswered_pings++ == kPingsPerTimeout) {
      log("{}: the worker stopped answering", core_.site.devices[device].id);
      core_.scheduler.on_worker_hung(device);
    }
    ::send(worker->pulse.get(), "?", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
  if (any_busy) {
    pulse_timer_.set(Seconds(core_.site.settings.hang_timeout) / kPingsPerTimeout,
                     [this] { check_pulses(); });
  }
}

std::optional<std::int32_t> Workers::pid_of(DeviceIndex device) const {
  if (!workers_[device]) return std::nullopt;
  return workers_[device]->helper->process().pid();
}

TileHistory Workers::history() const {
  TileHistory history;
  for (const PastTile& tile : history_) {
    const JobId stored_job = tile.job < core_.store.next_id() ? tile.job : JobId{};
    history.tiles.push_back({stored_job, core_.site.devices[tile.device].id, tile.first, tile.count,
                             tile.started_at, tile.finished_at});
  }
  return history;
}

}  // namespace gpuherd
