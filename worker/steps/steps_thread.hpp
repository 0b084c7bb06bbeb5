#pragma once

#include <atomic>
#include <thread>

#include "gpuherd/worker/steps/steps_job.hpp"

namespace gpuherd {

// Runs one job of steps at a time, from its first load to its last report.
class StepsThread {
 public:
  StepsThread(Backend& backend, const DeviceView& device, ReportTile report);
  StepsThread(const StepsThread&) = delete;
  StepsThread& operator=(const StepsThread&) = delete;
  ~StepsThread() { dropped_ = true; }

  void start(StepsJob job);
  void drop(WorkId job);

 private:
  StepsTools tools_;
  ReportTile report_;
  WorkId job_;
  std::atomic<bool> dropped_ = false;
  std::jthread thread_;
};

}  // namespace gpuherd
