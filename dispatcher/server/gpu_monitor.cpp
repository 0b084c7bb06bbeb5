#include "gpuherd/dispatcher/server/gpu_monitor.hpp"

#include <algorithm>
#include <csignal>

#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kPeriod{0.25};
constexpr Seconds kPatience{10};
constexpr Seconds kRestAfterFailure{60};

}  // namespace

GpuMonitor::GpuMonitor(const Setup& setup, EventLoop& loop, JobLoop& jobs, const Workers& workers,
                       const CommandExecutor& commands)
    : setup_(setup),
      loop_(loop),
      jobs_(jobs),
      workers_(workers),
      commands_(commands),
      useful_(!std::ranges::all_of(setup.devices, &Device::is_cpu)),
      timer_(loop),
      readings_(setup.devices.size()) {}

bool GpuMonitor::is_fresh() const {
  return !useful_ || EventLoop::now() < std::max(fresh_until_, rest_until_);
}

bool GpuMonitor::is_wanted() const {
  const CommandScheduler& placement = jobs_.queue().placement().commands();
  if (placement.has_commands_for_devices() || !commands_.running().empty()) return true;
  if (jobs_.queue().placement().kernels().has_waiting_teams()) return true;
  // Another program on a card in exclusive mode keeps kernels off it too.
  for (DeviceIndex device = 0; jobs_.queue().unfinished_jobs() > 0 && device < readings_.size();
       ++device) {
    if (placement.booking(device).is_exclusive() &&
        jobs_.queue().placement().kernels().demand()[device])
      return true;
  }
  return false;
}

void GpuMonitor::refresh() {
  if (useful_ && !asking_ && is_wanted()) {
    if (!is_fresh()) {
      ask();
    } else if (!timer_.is_set()) {
      timer_.set(std::max(kPeriod, rest_until_ - EventLoop::now()), [this] { ask(); });
    }
  }
  constexpr auto kCause = HoldChanged::Cause::stale_usage;
  const bool fresh = is_fresh();
  if (fresh != jobs_.queue().hold(kCause).empty())
    jobs_.report(HoldChanged{kCause, fresh ? "" : "NVML has not answered yet"});
}

void GpuMonitor::when_fresh(Callback callback) {
  if (is_fresh()) return callback();
  waiting_.push_back(std::move(callback));
  if (!asking_) ask();
}

void GpuMonitor::ask() {
  SampleRequest request{.with_distances = !has_distances_};
  worker_pids_.clear();
  for (DeviceIndex device = 0; device < setup_.devices.size(); ++device) {
    request.devices.push_back({setup_.devices[device].pci, setup_.devices[device].uuid});
    const bool has_context = jobs_.queue().placement().kernels().worker(device).has_context();
    worker_pids_.push_back(has_context ? workers_.pid_of(device) : std::nullopt);
  }
  sampled_commands_.clear();
  for (const auto& [job, command] : commands_.running()) sampled_commands_.push_back(command);
  for (const auto& [id, process] : commands_.warm_processes()) sampled_commands_.push_back(process);
  try {
    if (!helper_) {
      helper_.emplace(loop_, Helper::Options{"gpuherd-monitor", {"serve"}, setup_.environment},
                      each<Sample>([this](const Sample& sample, Channel&) { on_sample(sample); }),
                      [this](int status) {
                        if (asking_) on_failure("the monitor " + describe_exit(status));
                        helper_.reset();
                      });
    }
    helper_->link().send(request);
    // A long turn of our own, such as a huge submission, must not pass for NVML's silence.
    helper_->link().flush();
    asking_ = true;
    timer_.set(kPatience, [this] {
      if (helper_) helper_->link().drain();
      if (asking_) on_failure("NVML did not answer");
    });
  } catch (const Error& error) {
    on_failure(error.what());
  }
}

void GpuMonitor::on_failure(const std::string& what) {
  log("{}; going by reservations alone for now", what);
  if (helper_) helper_->process().signal(SIGKILL);
  for (DeviceIndex device = 0; device < readings_.size(); ++device) {
    readings_[device].reset();
    jobs_.report(UsageMeasured{device, {}});
  }
  rest_until_ = EventLoop::now() + kRestAfterFailure;
  notify();
}

void GpuMonitor::on_sample(const Sample& sample) {
  if (!asking_ || sample.devices.size() != readings_.size()) return;
  if (!std::exchange(has_distances_, true)) {
    jobs_.report(DistancesMeasured{sample.distances, sample.near_cpus});
    useful_ =
        std::ranges::any_of(sample.devices, [](const auto& known) { return known.has_value(); });
    if (!useful_ && helper_) helper_->process().signal(SIGKILL);
  }
  for (DeviceIndex device = 0; device < readings_.size(); ++device) {
    readings_[device].reset();
    const std::optional<DeviceSample>& seen = sample.devices[device];
    const Account account =
        seen ? account_for(device, setup_.devices[device].view().memory_bytes, *seen,
                           sampled_commands_, worker_pids_[device], setup_.settings)
             : Account{};
    jobs_.report(UsageMeasured{device, account.usage});
    if (seen) readings_[device] = {*seen, account};
    for (const RunningCommand& command : sampled_commands_) {
      const auto used = account.bytes_by_keeper.find(command.keeper_pid);
      if (used != account.bytes_by_keeper.end())
        jobs_.report(MemorySeen{{command.work, command.attempt.number}, device, used->second});
    }
  }
  fresh_until_ = EventLoop::now() + (2 * kPeriod);
  notify();
}

void GpuMonitor::notify() {
  asking_ = false;
  timer_.cancel();
  for (const Callback& callback : std::exchange(waiting_, {})) callback();
}

void GpuMonitor::describe(DeviceIndex device, DeviceStatus& status) const {
  const std::optional<Reading>& reading = readings_[device];
  if (!reading) return;
  status.our_bytes = reading->account.our_bytes;
  status.foreign_bytes = reading->account.usage.foreign_bytes;
  status.load_percent = reading->sample.load_percent;
  status.celsius = reading->sample.celsius;
}

}  // namespace gpuherd
