#include "gpuherd/agent/kernel/workers.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/mapping.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {
namespace {

constexpr int kPingsPerTimeout = 4;
constexpr Seconds kWorkersTimeToDie{10};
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

Workers::Workers(const Setup& setup, EventLoop& loop, TileScheduler& tiles)
    : setup_(setup),
      loop_(loop),
      tiles_(tiles),
      workers_(setup.devices.size()),
      pulse_timer_(loop) {}

std::unique_ptr<Workers::Worker> Workers::spawn(DeviceIndex device) {
  const Setup& setup = setup_;
  auto [pulse, workers_end] = socket_pair();
  auto worker = std::make_unique<Worker>();
  worker->pulse = std::move(pulse);
  worker->helper.emplace(
      loop_,
      Helper::Options{"gpuherd-worker",
                      {"serve", setup.devices[device].id, exact_version()},
                      environment_for(setup.devices[device], setup.environment),
                      workers_end.get()},
      each<TileEnded>([this, device, own = worker.get()](const TileEnded& report, Channel&) {
        if (workers_[device].get() == own) on_tile_ended(device, report);
      }),
      [this, device, own = worker.get()](int status) { on_exited(device, own, status); });
  worker->helper->link().send(WorkerOrder(AssignDevice{
      setup.devices[device], setup.folder.kernel_cache(), setup.settings.hang_timeout}));
  return worker;
}

void Workers::carry_out(const StartWorker& order) {
  try {
    workers_[order.device] = spawn(order.device);
  } catch (const Error& error) {
    log("{}: {}", setup_.devices[order.device].id, error.what());
    // Later, since effects for this worker may still follow in the same batch.
    loop_.post([this, device = order.device, what = std::string(error.what())] {
      tiles_.outcomes().on_worker_exited(device, {WorkerExit::Cause::device_failed, what},
                                         EventLoop::now());
    });
  }
}

void Workers::carry_out(const KillWorker& order) {
  Worker* worker = workers_[order.device].get();
  if (worker == nullptr) return;
  worker->helper->process().signal(SIGKILL);
  // One that is stuck in a file system never runs again, and must not keep its device.
  worker->time_to_die.emplace(loop_).set(kWorkersTimeToDie, [this, device = order.device] {
    log("{}: the worker does not die; going on without it", setup_.devices[device].id);
    leave_lease(*workers_[device]);
    undying_.push_back(std::move(workers_[device]));
    tiles_.outcomes().on_worker_exited(device, {WorkerExit::Cause::killed, "the worker is stuck"},
                                       EventLoop::now());
  });
}

void Workers::kill_all() {
  for (DeviceIndex device = 0; device < workers_.size(); ++device) carry_out(KillWorker{device});
  for (const auto& worker : workers_) {
    if (worker && wait_for_exit(worker->helper->process().pid(), std::chrono::seconds(5)))
      worker->helper->process().reap();
  }
}

void Workers::on_exited(DeviceIndex device, const Worker* worker, int status) {
  if (std::erase_if(undying_, [&](const auto& old) { return old.get() == worker; }) > 0) return;
  const std::string what = "the worker " + describe_exit(status);
  if (!worker->time_to_die) log("{}: {}", setup_.devices[device].id, what);
  leave_lease(*workers_[device]);
  tiles_.outcomes().on_worker_exited(device, {cause_of(status), what}, EventLoop::now());
  workers_[device].reset();
}

void Workers::on_tile_ended(DeviceIndex device, TileEnded report) {
  workers_[device]->has_answered = true;
  if (report.outcome == TileOutcome::under_way)
    return tiles_.outcomes().on_tile_ended(device, report, EventLoop::now());
  if (report.outcome >= TileOutcome::fault)
    log("{}: {}", setup_.devices[device].id, report.message);
  // After a fault, its kernels may write until it is dead.
  if (report.tile == workers_[device]->lease && report.outcome < TileOutcome::fault)
    leave_lease(*workers_[device]);
  const auto sent = workers_[device]->tiles.extract(report.tile);
  const auto run = sent ? runs_.find(sent.mapped().job) : runs_.end();
  if (run != runs_.end() && sent.mapped().count > 0 && report.outcome == TileOutcome::done) {
    KernelRun& done = *run->second;
    if (report.summary) done.summary = report.summary;
    if (!report.totals.empty() && done.counted_tiles.insert(sent.mapped().first).second)
      add_to_totals(done.launch, done.totals, std::exchange(report.totals, {}));
    if (history_.size() == kMostPastTiles) history_.pop_front();
    const std::int64_t now = microseconds_now();
    history_.push_back({run->second->job, device, sent.mapped().first, sent.mapped().count,
                        now - std::chrono::ceil<std::chrono::microseconds>(report.busy).count(),
                        now});
  }
  tiles_.outcomes().on_tile_ended(device, report, EventLoop::now());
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

void Workers::introduce(Worker& worker, const SharedFile& file) {
  if (worker.shares.contains(file.id)) return;
  worker.helper->link().send(WorkerOrder(AddShare{file.id, file.path}), std::array{file.fd.get()});
  worker.shares.insert(file.id);
}

void Workers::introduce(Worker& worker, const KernelRun& run) {
  for (const auto& file : run.files) introduce(worker, *file);
  if (run.team_table) introduce(worker, *run.team_table);
  Link& link = worker.helper->link();
  for (const auto& [id, source] : run.sources) {
    // To the front either way, so that a job's later kernels do not push out its earlier ones.
    if (const auto known = std::ranges::find(worker.kernels, id); known != worker.kernels.end()) {
      std::rotate(worker.kernels.begin(), known, known + 1);
      continue;
    }
    if (worker.kernels.size() == kMostKernelsPerWorker) {
      link.send(WorkerOrder(RemoveKernel{worker.kernels.back()}));
      worker.kernels.pop_back();
    }
    link.send(WorkerOrder(DefineKernel{*source}));
    worker.kernels.push_front(id);
  }
}

RunTile Workers::order_for(const SendTile& tile, KernelRun& run) {
  const Api api = run.needs.view_on(setup_.devices[tile.device])->api;
  RunTile order{tile.tile, tile.job, api, tile.first, tile.count, run.launch};
  order.is_short = tile.is_short;
  if (tile.is_closing) order.closing = run.totals;
  if (!tile.team) return order;
  if (run.team != tile.team) {
    const std::size_t members = tile.team->size();
    run.team_table =
        members > 1 ? share(create_shared_memory(members * kTeamSeatBytes), "") : nullptr;
    run.team = tile.team;
  }
  order.team = {*tile.team, tile.member, run.team_table ? run.team_table->id : ShareId{},
                setup_.settings.peer_copies};
  return order;
}

void Workers::carry_out(const SendTile& tile) {
  Worker* worker = workers_[tile.device].get();
  if (worker == nullptr) return;
  KernelRun& run = *runs_.at(tile.job);
  try {
    const WorkerOrder order = order_for(tile, run);
    introduce(*worker, run);
    worker->helper->link().send(order);
    worker->tiles.emplace_hint(worker->tiles.end(), tile.tile, tile);
  } catch (const Error& error) {
    tiles_.outcomes().on_tile_ended(
        tile.device, {tile.tile, TileOutcome::job_error, {}, error.what()}, EventLoop::now());
  }
  check_pulses_soon();
}

void Workers::begin_lease(DeviceIndex device, const BeginLease& order,
                          std::span<const int> descriptors, std::function<void()> on_end) {
  Worker& worker = *workers_[device];
  worker.helper->link().send(WorkerOrder(order), descriptors);
  worker.lease = order.lease;
  worker.on_lease_end = std::move(on_end);
  check_pulses_soon();
}

void Workers::add_form(DeviceIndex device, FormId form, const KernelRun& run) {
  Worker& worker = *workers_[device];
  introduce(worker, run);
  const Api api = run.needs.view_on(setup_.devices[device])->api;
  worker.helper->link().send(WorkerOrder(AddForm{form, api, run.launch}));
}

void Workers::end_lease(DeviceIndex device) {
  workers_[device]->helper->link().send(WorkerOrder(EndLease{}));
}

void Workers::leave_lease(Worker& worker) {
  if (const std::function<void()> on_end = std::exchange(worker.on_lease_end, {})) on_end();
}

void Workers::carry_out(const DropTiles& tiles) {
  if (workers_[tiles.device])
    workers_[tiles.device]->helper->link().send(WorkerOrder(ForgetJob{tiles.job}));
}

void Workers::remove_job(WorkId job) {
  const auto run = runs_.extract(job);
  if (!run) return;
  const bool has_tables = run.mapped()->launch.has(Role::whole);
  for (DeviceIndex device = 0; has_tables && device < workers_.size(); ++device)
    carry_out(DropTiles{device, job});
}

void Workers::check_pulses_soon() {
  if (pulse_timer_.is_set()) return;
  pulse_timer_.set(Seconds(setup_.settings.hang_timeout) / kPingsPerTimeout,
                   [this] { check_pulses(); });
}

// Only while some worker has work, so that an idle dispatcher never wakes.
void Workers::check_pulses() {
  for (DeviceIndex device = 0; device < workers_.size(); ++device) {
    Worker* worker = workers_[device].get();
    if (worker == nullptr) continue;
    std::array<char, 64> echoes{};
    const bool echoed = recv(worker->pulse.get(), echoes.data(), echoes.size(), MSG_DONTWAIT) > 0;
    const bool busy = !worker->tiles.empty() || worker->on_lease_end;
    if (std::exchange(worker->has_answered, false) || echoed || !busy) worker->unanswered_pings = 0;
    if (!busy) continue;
    check_pulses_soon();
    if (worker->unanswered_pings++ == kPingsPerTimeout) {
      log("{}: the worker stopped answering", setup_.devices[device].id);
      tiles_.kill_worker(device, {WorkerExit::Cause::killed, "the worker stopped answering"});
    }
    ::send(worker->pulse.get(), "?", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
}

std::optional<std::int32_t> Workers::pid_of(DeviceIndex device) const {
  if (!workers_[device]) return std::nullopt;
  return workers_[device]->helper->process().pid();
}

TileHistory Workers::history() const {
  TileHistory history;
  for (const PastTile& tile : history_) {
    history.tiles.push_back({tile.job, setup_.devices[tile.device].id, tile.first, tile.count,
                             tile.started_at, tile.finished_at});
  }
  return history;
}

}  // namespace gpuherd
