#include "gpuherd/dispatcher/queue_service.hpp"

#include <algorithm>

#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kCommitRetry{0.5};

std::vector<DeviceSpec> specs_of(const std::vector<Device>& devices) {
  std::vector<DeviceSpec> specs;
  for (const Device& device : devices) {
    const DeviceView& view = device.view();
    specs.push_back(
        {device.id, view.peak_gflops(), view.memory_bytes, view.resident_threads, view.exclusive});
  }
  return specs;
}

// Their files must leave most descriptors to everything else.
std::size_t most_open_jobs() {
  return std::clamp<std::size_t>(sysconf(_SC_OPEN_MAX) / 32, 1,
                                 SchedulerLimits{}.jobs_with_open_files);
}

}  // namespace

QueueService::QueueService(const Site& site, EventLoop& loop,
                           Ledger::StateListener on_state_changed)
    : store(site.folder.database(), site.settings.fsync),
      ledger(store, std::move(on_state_changed)),
      scheduler(specs_of(site.devices),
                {site.settings.jobs_per_device, allowed_cpu_count(), most_open_jobs()}),
      core{site, loop, store, ledger, scheduler},
      workers(core),
      history(core),
      files(core, workers),
      buffers(core, workers),
      commands(core, history),
      monitor(core, workers, commands),
      pauses(core),
      masks(core),
      admission(core, commands, files),
      reports(core, admission, commands, workers, monitor, pauses),
      alarm_(loop) {}

void QueueService::settle() {
  // A decision can lead to an event at once, and so can what waited for the commit.
  for (bool busy = true; busy;) {
    using Hold = Scheduler::Hold;
    const Hold unmeasured = monitor.tend() ? Hold::none : Hold::those_for_devices;
    const bool has_problem = !commands.problem().empty() || !ledger.problem().empty();
    scheduler.hold_commands(has_problem ? Hold::all : unmeasured);
    Decisions decisions = scheduler.decide(EventLoop::now());
    for (Decision& decision : decisions) carry_out(decision);
    busy = !decisions.empty() || (!ledger.is_clean() && ledger.commit());
  }
  if (ledger.problem() != logged_problem_) {
    logged_problem_ = ledger.problem();
    log("{}", logged_problem_.empty() ? "the queue can be written again" : logged_problem_);
  }
  set_alarm();
}

void QueueService::set_alarm() {
  std::optional<Time> next = scheduler.next_deadline();
  if (!ledger.problem().empty())
    next = std::min(next.value_or(Time::max()), EventLoop::now() + kCommitRetry);
  // One that rings too early costs only an empty turn.
  if (!next || (alarm_at_ && *alarm_at_ <= *next)) return;
  alarm_at_ = next;
  alarm_.set(*next - EventLoop::now(), [this] { alarm_at_.reset(); });
}

void QueueService::carry_out(Decision& decision) {
  std::visit(Overloaded{
                 [&](const StartCommand& order) { commands.start(order); },
                 [&](const StopCommand& order) { commands.stop(order.job); },
                 [&](const OpenFiles& order) { files.open(order); },
                 [&](const SendTile& tile) {
                   workers.send(tile, BufferJobs::owns(tile.job) ? buffers.run_of(tile.job)
                                                                 : files.run_of(tile.job));
                 },
                 [&](const DropTiles& tiles) { workers.drop(tiles); },
                 [&](CloseKernelJob& order) {
                   BufferJobs::owns(order.job) ? buffers.close(std::move(order))
                                               : files.close(order);
                 },
                 [&](const StartWorker& order) { workers.start(order.device); },
                 [&](const KillWorker& order) { workers.kill(order.device); },
                 [&](JobRequeued& requeued) {
                   ledger.set_state(requeued.job, JobState::queued).report.reason =
                       std::move(requeued.reason);
                 },
                 [&](JobEnded& ended) {
                   BufferJobs::owns(ended.job) ? buffers.on_ended(ended) : on_ended(ended);
                 },
             },
             decision);
}

void QueueService::on_ended(JobEnded& ended) {
  JobReport& report = ledger.set_state(ended.job, ended.state).report;
  report.reason = std::move(ended.reason);
  if (report.finished_at == 0 || ended.state == JobState::cancelled)
    report.finished_at = microseconds_now();
  commands.forget(ended.job);
  admission.forget(ended.job);
  history.on_job_ended();
}

}  // namespace gpuherd
