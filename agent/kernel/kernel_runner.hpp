#pragma once

#include "gpuherd/agent/kernel/buffer_jobs.hpp"
#include "gpuherd/agent/kernel/file_runner.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// All that runs kernels on one node: the tile scheduler, the workers that carry out its orders, and
// the jobs on files and on buffers.
class KernelRunner {
 public:
  KernelRunner(const Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler);

  // After each decision. False if there were no orders.
  bool carry_out_orders();
  void add_new_devices();

  // The rows that a job has done so far. Nothing for one that has no tiles.
  [[nodiscard]] std::optional<std::vector<Share>> shares_of(WorkId job) const;

  TileScheduler& tiles() { return tiles_; }
  [[nodiscard]] const TileScheduler& tiles() const { return tiles_; }
  Workers& workers() { return workers_; }
  [[nodiscard]] const Workers& workers() const { return workers_; }
  FileRunner& files() { return files_; }
  BufferJobs& buffers() { return buffers_; }
  [[nodiscard]] const BufferJobs& buffers() const { return buffers_; }

 private:
  void close(CloseKernelJob& order);
  [[nodiscard]] std::vector<Share> named(const std::vector<RowsOnDevice>& shares) const;

  const Setup& setup_;
  TileScheduler tiles_;
  Workers workers_;
  FileRunner files_;
  BufferJobs buffers_;
  TileOrders orders_;  // kept only to spare allocations
};

}  // namespace gpuherd
