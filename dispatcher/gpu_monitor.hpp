#pragma once

#include <optional>
#include <vector>

#include "gpuherd/dispatcher/command_jobs.hpp"
#include "gpuherd/dispatcher/io/helper.hpp"
#include "gpuherd/dispatcher/workers.hpp"

namespace gpuherd {

// What NVML sees on the devices, through a process of its own, since NVML is large and can hang.
// It is asked only while a job's place depends on it. Without it, the reservations alone count.
class GpuMonitor {
 public:
  GpuMonitor(const Core& core, const Workers& workers, const CommandJobs& commands);

  // Called every turn. Whether the scheduler's picture is recent enough to start a command on.
  bool tend();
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
  void note_use(const Tenant& tenant, DeviceIndex device, std::uint64_t bytes);
  void notify();

  Core core_;
  const Workers& workers_;
  const CommandJobs& commands_;
  std::optional<Helper> helper_;
  bool useful_ = false;
  bool has_distances_ = false;
  bool asking_ = false;
  Time fresh_until_{};
  Time rest_until_{};
  Timer timer_;
  // As they were when the question was put; a keeper may have another job by the answer.
  std::vector<Tenant> tenants_;
  std::vector<std::optional<std::int32_t>> worker_pids_;
  std::vector<std::optional<Reading>> readings_;
  std::vector<Callback> waiting_;
};

}  // namespace gpuherd
