#pragma once

#include <optional>
#include <vector>

#include "gpuherd/agent/devices/sampler.hpp"
#include "gpuherd/agent/kernel/kernel_runner.hpp"
#include "gpuherd/agent/node/usage_reports.hpp"
#include "gpuherd/agent/process/process_runner.hpp"

namespace gpuherd {

// What NVML sees on the devices, and whose it is.
// It is asked only while a job's place depends on it. Without it, the reservations alone count.
class GpuMonitor {
 public:
  GpuMonitor(const Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler,
             const KernelRunner& kernels, const ProcessRunner& commands);

  // After the node has gained devices.
  void start_over();

  // Before the queue decides. Holds commands back while what is known is too old to start one on.
  void refresh();
  void when_fresh(Callback callback);
  void describe(DeviceIndex device, DeviceStatus& status) const;
  // On its first device. Where its processes cannot be told apart, all of ours there.
  [[nodiscard]] std::uint64_t bytes_of(const RunningCommand& command) const;

 private:
  struct Reading {
    DeviceSample sample;
    Account account;
  };

  [[nodiscard]] bool is_fresh() const;
  [[nodiscard]] bool is_wanted() const;
  void ask();
  void on_sample(const Sample* sample);

  const Setup& setup_;

  EventLoop& loop_;
  EventSink& events_;
  const Scheduler& scheduler_;
  Node& node_;
  const KernelRunner& kernels_;
  const ProcessRunner& commands_;
  UsageReports reports_{events_, node_};
  std::optional<Sampler> sampler_;
  bool has_distances_ = false;
  Time fresh_until_{};
  Time rest_until_{};
  bool has_failed_ = false;
  Timer timer_;
  // As they were when the question was put; a keeper may have another job by the answer.
  std::vector<RunningCommand> sampled_commands_;
  std::vector<std::optional<std::int32_t>> worker_pids_;
  std::vector<std::optional<Reading>> readings_;
  std::vector<Callback> waiting_;
};

}  // namespace gpuherd
