#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "gpuherd/worker/input_watch.hpp"
#include "gpuherd/worker/kernel_library.hpp"
#include "gpuherd/worker/mover.hpp"
#include "gpuherd/worker/pipeline.hpp"
#include "gpuherd/worker/route_trial.hpp"
#include "gpuherd/worker/steps/steps_thread.hpp"

namespace gpuherd {

// Runs tiles on one back end. Those that need no copies are launched straight from the calling
// thread, many behind one wait; the others go through the pipeline. Steps have a thread of their
// own.
class Engine {
 public:
  Engine(std::unique_ptr<Backend> backend, const DeviceView& device, Pulse& pulse,
         const std::string& cache_folder, ReportTile report);

  // Every tile is reported once, by the next `drain` at the latest.
  void run(RunTile order, const SharedObjects& objects, const KernelSources& sources);
  // Waits for the tiles that were launched directly.
  void flush();
  void drain();

  void forget(WorkId job);
  void forget(const std::string& kernel) { kernels_.forget(kernel); }

 private:
  Tile bind(RunTile order, const SharedObjects& objects, const KernelSources& sources);
  void run_steps(RunTile order, const SharedObjects& objects, const KernelSources& sources);
  std::shared_ptr<const DeviceMemory> upload_table(const Tile& tile, std::size_t argument);
  [[nodiscard]] bool can_launch_directly(const Tile& tile) const;
  void launch_directly(Tile tile);
  void verify_inputs(std::size_t launch) const;

  std::unique_ptr<Backend> backend_;
  Pulse& pulse_;
  RouteTrial routes_;
  ReportTile report_;
  KernelLibrary kernels_;
  Mover mover_;
  std::map<WorkId, std::map<std::size_t, std::shared_ptr<const DeviceMemory>>> tables_;

  std::vector<Tile> launched_;
  std::vector<InputWatch> watches_;  // one for each of those
  std::uint64_t launched_bytes_ = 0;
  std::chrono::steady_clock::time_point first_launched_at_;

  WorkId pipeline_job_;
  bool pipeline_has_user_kernel_ = false;
  Pipeline pipeline_;
  StepsThread steps_;
};

}  // namespace gpuherd
