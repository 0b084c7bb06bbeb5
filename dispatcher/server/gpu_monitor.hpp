#pragma once

#include <optional>
#include <vector>

#include "gpuherd/dispatcher/executors/command_executor.hpp"
#include "gpuherd/dispatcher/executors/workers.hpp"
#include "gpuherd/dispatcher/io/helper.hpp"
#include "gpuherd/dispatcher/server/job_loop.hpp"

namespace gpuherd {

// What NVML sees on the devices, through a process of its own, since NVML is large and can hang.
// It is asked only while a job's place depends on it. Without it, the reservations alone count.
class GpuMonitor {
 public:
  GpuMonitor(const Setup& setup, EventLoop& loop, JobLoop& jobs, const Workers& workers,
             const CommandExecutor& commands);

  // Before the queue decides. Holds commands back while what is known is too old to start one on.
  void refresh();
  void when_fresh(Callback callback);
  void describe(DeviceIndex device, DeviceStatus& status) const;

 private:
  struct Reading {
    DeviceSample sample;
    Account account;
  };

  [[nodiscard]] bool is_fresh() const;
  [[nodiscard]] bool is_wanted() const;
  void ask();
  void on_sample(const Sample& sample);
  void on_failure(const std::string& what);

  void notify();

  const Setup& setup_;
  EventLoop& loop_;
  JobLoop& jobs_;
  const Workers& workers_;
  const CommandExecutor& commands_;
  std::optional<Helper> helper_;
  bool useful_ = false;
  bool has_distances_ = false;
  bool asking_ = false;
  Time fresh_until_{};
  Time rest_until_{};
  Timer timer_;
  // As they were when the question was put; a keeper may have another job by the answer.
  std::vector<RunningCommand> sampled_commands_;
  std::vector<std::optional<std::int32_t>> worker_pids_;
  std::vector<std::optional<Reading>> readings_;
  std::vector<Callback> waiting_;
};

}  // namespace gpuherd
