#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "gpuherd/worker/kernel_library.hpp"
#include "gpuherd/worker/mover.hpp"
#include "gpuherd/worker/pipeline.hpp"
#include "gpuherd/worker/route_trial.hpp"
#include "gpuherd/worker/small_jobs.hpp"
#include "gpuherd/worker/steps/steps_thread.hpp"
#include "gpuherd/worker/streamed_route.hpp"

namespace gpuherd {

// Runs tiles on one back end. Small jobs are run together from the calling thread, and so is a tile
// that needs no copies; the others go through the pipeline. Steps have a thread of their own.
class Engine {
 public:
  Engine(std::unique_ptr<Backend> backend, const DeviceView& device, Pulse& pulse,
         const std::string& cache_folder, ReportTile report);

  // Every tile is reported once, by the next `drain` at the latest.
  void run(RunTile order, const SharedObjects& objects, const KernelSources& sources);
  // Runs the small jobs among them.
  void flush();
  void drain();

  // Looks up all that the order names.
  Tile bind(RunTile order, const SharedObjects& objects, const KernelSources& sources);
  // See SmallJobs::run.
  [[nodiscard]] bool run(std::span<const BoundSmallJob> jobs) {
    drain();
    return small_jobs_.run(jobs);
  }

  void forget(WorkId job);
  void forget(const std::string& kernel) { kernels_.forget(kernel); }

 private:
  void run_steps(RunTile order, const SharedObjects& objects, const KernelSources& sources);
  std::shared_ptr<const DeviceMemory> upload_table(const Tile& tile, std::size_t argument);
  [[nodiscard]] bool can_launch_directly(const Tile& tile) const;
  void run_alone(Tile tile);
  void launch_directly(const Tile& tile);
  void stream(const Tile& tile);

  std::unique_ptr<Backend> backend_;
  Pulse& pulse_;
  RouteTrial routes_;
  ReportTile report_;
  KernelLibrary kernels_;
  Mover mover_;
  std::map<WorkId, std::map<std::size_t, std::shared_ptr<const DeviceMemory>>> tables_;

  SmallJobs small_jobs_;
  std::vector<Tile> small_tiles_;
  std::uint64_t small_bytes_ = 0;
  StreamedRoute streamed_;

  WorkId pipeline_job_;
  bool pipeline_has_user_kernel_ = false;
  Pipeline pipeline_;
  StepsThread steps_;
};

}  // namespace gpuherd
