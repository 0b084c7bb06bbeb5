#pragma once

#include "gpuherd/agent/devices/masks.hpp"
#include "gpuherd/agent/devices/second_look.hpp"
#include "gpuherd/agent/node/arbiter_link.hpp"
#include "gpuherd/agent/node/gpu_monitor.hpp"

namespace gpuherd {

// One node. It offers its devices to the scheduler, keeps that told of how they fare, and runs what
// is allocated on them.
class Agent {
 public:
  struct Hooks {
    ArbiterLink::CountJobs count_jobs;
    std::function<void()> on_new_devices;
  };

  Agent(Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler, Hooks hooks);

  Runner& runner(RunnerId id);
  void before_deciding();
  // False if it had nothing to do. Otherwise there may be more to decide.
  bool after_deciding() { return kernels_.carry_out_orders(); }
  // Once all is decided and stored.
  void end_turn() { arbiter_.publish(); }

  // Its jobs go by the ids that `job_of` gives, and one without an id is a library's.
  [[nodiscard]] DeviceStatus status_of(DeviceIndex device,
                                       const std::function<JobId(WorkId)>& job_of) const;
  [[nodiscard]] std::vector<std::string> problems() const;

  KernelRunner& kernels() { return kernels_; }
  [[nodiscard]] const KernelRunner& kernels() const { return kernels_; }
  ProcessRunner& processes() { return processes_; }
  GpuMonitor& monitor() { return monitor_; }
  Masks& masks() { return masks_; }
  SecondLook& second_look() { return second_look_; }

 private:
  void add_devices(DeviceChoice found);

  Setup& setup_;
  Scheduler& scheduler_;
  Node& node_;
  std::function<void()> on_new_devices_;
  GrantHandles grant_handles_;
  KernelRunner kernels_;
  ProcessRunner processes_;
  GpuMonitor monitor_;
  ArbiterLink arbiter_;
  Masks masks_;
  SecondLook second_look_;
};

}  // namespace gpuherd
