#include "gpuherd/agent/node/gpu_monitor.hpp"

#include <algorithm>

namespace gpuherd {
namespace {

constexpr Seconds kPeriod{0.25};

}  // namespace

GpuMonitor::GpuMonitor(const Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler,
                       const KernelRunner& kernels, const ProcessRunner& commands)
    : setup_(setup),
      loop_(loop),
      events_(events),
      scheduler_(scheduler),
      node_(scheduler.node(kLocalNode)),
      kernels_(kernels),
      commands_(commands),
      timer_(loop) {
  start_over();
}

void GpuMonitor::start_over() {
  sampler_.emplace(loop_, setup_.devices, setup_.environment,
                   [this](const Sample* sample) { on_sample(sample); });
  readings_.assign(setup_.devices.size(), std::nullopt);
  has_distances_ = has_failed_ = false;
  fresh_until_ = rest_until_ = {};
  if (!waiting_.empty()) ask();
}

bool GpuMonitor::is_fresh() const {
  return !sampler_->is_useful() || EventLoop::now() < fresh_until_;
}

bool GpuMonitor::is_wanted() const {
  const auto needs_devices = [](const auto& line) { return line.first.devices > 0; };
  if (!commands_.running().empty() ||
      std::ranges::any_of(scheduler_.waiting().lines(), needs_devices))
    return true;
  const KernelJobs& jobs = kernels_.tiles().jobs();
  if (!jobs.waiting_teams().empty()) return true;
  // Another program on a card in exclusive mode keeps kernels off it too.
  for (DeviceIndex device = 0; jobs.queue().size() > 0 && device < readings_.size(); ++device) {
    if (node_.booking(device).is_exclusive()) return true;
  }
  return false;
}

void GpuMonitor::refresh() {
  if (sampler_->is_useful() && !sampler_->is_asking() && is_wanted()) {
    if (!is_fresh() && EventLoop::now() >= rest_until_) {
      ask();
    } else if (!timer_.is_set()) {
      timer_.set(std::max(kPeriod, rest_until_ - EventLoop::now()), [this] { ask(); });
    }
  }
  node_.set_hold(Node::Hold::stale_usage, is_fresh() ? "" : "NVML has not answered yet");
}

void GpuMonitor::when_fresh(Callback callback) {
  if (is_fresh()) return callback();
  // `status` must answer while NVML does not.
  if (has_failed_) {
    if (!sampler_->is_asking() && EventLoop::now() >= rest_until_) ask();
    return callback();
  }
  waiting_.push_back(std::move(callback));
  if (!sampler_->is_asking()) ask();
}

void GpuMonitor::ask() {
  timer_.cancel();
  worker_pids_.clear();
  for (DeviceIndex device = 0; device < setup_.devices.size(); ++device) {
    const bool has_context = kernels_.tiles().worker(device).has_context();
    worker_pids_.push_back(has_context ? kernels_.workers().pid_of(device) : std::nullopt);
  }
  sampled_commands_.clear();
  for (const auto& [job, command] : commands_.running()) {
    const Allocation* allocation = node_.find(command.work);
    if (allocation != nullptr && allocation->is_suspended) continue;
    sampled_commands_.push_back(command);
    // It may have changed since the start.
    if (allocation != nullptr) sampled_commands_.back().memory = allocation->slot.memory;
  }
  for (const auto& [id, process] : commands_.warm_processes()) {
    sampled_commands_.push_back(process);
    sampled_commands_.back().work = id;
    if (const Allocation* allocation = node_.find(id))
      sampled_commands_.back().memory = allocation->slot.memory;
  }
  sampler_->ask(reports_.begin_sample(sampled_commands_));
}

void GpuMonitor::on_sample(const Sample* sample) {
  if (sample != nullptr && !has_distances_)
    node_.set_distances(sample->distances, sample->near_cpus);
  has_distances_ = has_distances_ || sample != nullptr;
  for (DeviceIndex device = 0; device < readings_.size(); ++device) {
    readings_[device].reset();
    std::optional<DeviceSample> seen = sample != nullptr ? sample->devices[device] : std::nullopt;
    if (seen) overlook_pool_owners(*seen, commands_.pool_owners());
    const Account account =
        seen ? account_for(device, setup_.devices[device].view().memory_bytes, *seen,
                           sampled_commands_, worker_pids_[device], setup_.settings)
             : Account{};
    node_.device(device).booking.set_usage(account.usage);
    if (seen && !seen->fault.empty())
      events_.report(DeviceFaulted{node_.id(), device, seen->fault});
    if (seen) readings_[device] = {*seen, account};
    if (seen) reports_.report(device, *sample, account, sampled_commands_, EventLoop::now());
  }
  has_failed_ = sample == nullptr;
  fresh_until_ = has_failed_ ? Time() : EventLoop::now() + (2 * kPeriod);
  if (has_failed_) rest_until_ = EventLoop::now() + Sampler::kRestAfterFailure;
  for (const Callback& callback : std::exchange(waiting_, {})) callback();
}

std::uint64_t GpuMonitor::bytes_of(const RunningCommand& command) const {
  const std::optional<Reading>& reading = readings_[command.devices.at(0)];
  if (!reading) return command.memory.value_or(0);
  const auto& by_keeper = reading->account.bytes_by_keeper;
  const auto own = by_keeper.find(command.keeper_pid);
  if (own != by_keeper.end()) return own->second;
  return by_keeper.empty() ? reading->account.our_bytes : 0;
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
