#include "gpuherd/dispatcher/gpu_monitor.hpp"

#include <algorithm>
#include <csignal>

#include "gpuherd/common/text/units.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

constexpr Seconds kPeriod{0.25};
constexpr Seconds kPatience{10};
constexpr Seconds kRestAfterFailure{60};

void warn_once(JobReport& report, std::string_view start, std::string warning) {
  std::erase_if(report.warnings, [&](const std::string& old) { return old.starts_with(start); });
  report.warnings.push_back(std::move(warning));
}

}  // namespace

GpuMonitor::GpuMonitor(const Core& core, const Workers& workers, const CommandJobs& commands)
    : core_(core),
      workers_(workers),
      commands_(commands),
      useful_(!std::ranges::all_of(core.site.devices, &Device::is_cpu)),
      timer_(core.loop),
      readings_(core.site.devices.size()) {}

bool GpuMonitor::is_fresh() const {
  return !useful_ || EventLoop::now() < std::max(fresh_until_, rest_until_);
}

bool GpuMonitor::is_wanted() const {
  const CommandScheduler& placement = core_.scheduler.commands();
  if (placement.has_commands_for_devices() || !commands_.running().empty()) return true;
  // Another program on a card in exclusive mode keeps kernels off it too.
  for (DeviceIndex device = 0; core_.scheduler.unfinished_jobs() > 0 && device < readings_.size();
       ++device) {
    if (placement.booking(device).is_exclusive() && core_.scheduler.kernels().demand()[device])
      return true;
  }
  return false;
}

bool GpuMonitor::tend() {
  if (useful_ && !asking_ && is_wanted()) {
    if (!is_fresh()) {
      ask();
    } else if (!timer_.is_set()) {
      timer_.set(std::max(kPeriod, rest_until_ - EventLoop::now()), [this] { ask(); });
    }
  }
  return is_fresh();
}

void GpuMonitor::when_fresh(Callback callback) {
  if (is_fresh()) return callback();
  waiting_.push_back(std::move(callback));
  if (!asking_) ask();
}

void GpuMonitor::ask() {
  SampleRequest request{.with_distances = !has_distances_};
  worker_pids_.clear();
  for (DeviceIndex device = 0; device < core_.site.devices.size(); ++device) {
    request.devices.push_back({core_.site.devices[device].pci, core_.site.devices[device].uuid});
    const bool has_context = core_.scheduler.kernels().worker(device).has_context();
    worker_pids_.push_back(has_context ? workers_.pid_of(device) : std::nullopt);
  }
  tenants_.clear();
  for (const auto& [job, tenant] : commands_.running()) tenants_.push_back(tenant);
  try {
    if (!helper_) {
      helper_.emplace(core_.loop,
                      Helper::Options{"gpuherd-monitor", {"serve"}, core_.site.environment},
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
    core_.scheduler.set_usage(device, {});
  }
  rest_until_ = EventLoop::now() + kRestAfterFailure;
  notify();
}

void GpuMonitor::on_sample(const Sample& sample) {
  if (!asking_ || sample.devices.size() != readings_.size()) return;
  if (!std::exchange(has_distances_, true)) {
    core_.scheduler.set_distances(sample.distances);
    useful_ =
        std::ranges::any_of(sample.devices, [](const auto& known) { return known.has_value(); });
    if (!useful_ && helper_) helper_->process().signal(SIGKILL);
  }
  for (DeviceIndex device = 0; device < readings_.size(); ++device) {
    readings_[device].reset();
    const std::optional<DeviceSample>& seen = sample.devices[device];
    const Account account =
        seen ? account_for(device, core_.site.devices[device].view().memory_bytes, *seen, tenants_,
                           worker_pids_[device], core_.site.settings)
             : Account{};
    core_.scheduler.set_usage(device, account.usage);
    if (seen) readings_[device] = {*seen, account};
    for (const Tenant& tenant : tenants_) {
      const auto used = account.bytes_by_job.find(tenant.attempt.job);
      if (used != account.bytes_by_job.end()) note_use(tenant, device, used->second);
    }
  }
  fresh_until_ = EventLoop::now() + (2 * kPeriod);
  notify();
}

void GpuMonitor::note_use(const Tenant& tenant, DeviceIndex device, std::uint64_t bytes) {
  const auto current = commands_.running().find(tenant.attempt.job);
  if (current == commands_.running().end() || current->second.attempt != tenant.attempt) return;
  JobReport report = core_.ledger.record(tenant.attempt.job).report;
  const std::vector<std::string> warnings = report.warnings;
  const bool new_peak = !report.peak_memory || bytes > *report.peak_memory;
  if (std::ranges::find(tenant.devices, device) == tenant.devices.end()) {
    const std::string warning =
        fmt::format("used {}, which it was not given", core_.site.devices[device].id);
    if (std::ranges::find(warnings, warning) == warnings.end()) report.warnings.push_back(warning);
  } else if (new_peak && tenant.memory && bytes > *tenant.memory) {
    warn_once(report, "exceeded",
              fmt::format("exceeded its claim of {}: it used {}", format_size(*tenant.memory),
                          format_size(bytes)));
  }
  if (new_peak) report.peak_memory = bytes;
  if (new_peak || report.warnings != warnings)
    core_.ledger.edit(tenant.attempt.job).report = std::move(report);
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
