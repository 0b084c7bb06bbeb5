#pragma once

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/agent/kernel/tiles/tile_scheduler.hpp"
#include "gpuherd/dispatcher/server/job_loop.hpp"

namespace gpuherd {

// Turns a job into what the queue knows of it. Here alone does it matter what kind of job it is.
class TermsBuilder {
 public:
  // What need not be looked up again for the other jobs of one request.
  struct Cache {
    KernelSources kernels;
    std::set<std::uint64_t> families_with_peaks;
  };

  TermsBuilder(const Setup& setup, Store& store, JobLoop& jobs, TileScheduler& tiles)
      : setup_(setup), store_(store), jobs_(jobs), tiles_(tiles) {}

  // Throws for a kernel job that no device can run. A command may wait for its devices.
  JobTerms terms_of(const JobSpec& job, const SubmissionRecord& origin, Cache& cache);
  // Throws for any job that no device can run.
  void check(const JobSpec& job, const SubmissionRecord& origin, Cache& cache);
  // Turns the names of devices into what stays valid after a restart.
  [[nodiscard]] std::vector<std::string> stable_names(
      const std::vector<std::string>& devices, const std::vector<std::string>& hosts = {}) const;
  // How many devices a command could be given. Throws if they are too few.
  [[nodiscard]] std::size_t count_devices(const JobSpec& command,
                                          const VisibleDevices& visible) const;

 private:
  ResourceRequest request_of_kernel(const JobSpec& job, const SubmissionRecord& origin,
                                    Cache& cache);
  ResourceRequest request_for_tiles(const JobSpec& job, const SubmissionRecord& origin,
                                    const Constraints& where);
  void look_up_peak(const JobSpec& job);
  void check_hosts(const JobSpec& job) const;
  std::uint64_t needs_of(const JobSpec& job);

  const Setup& setup_;
  Store& store_;
  JobLoop& jobs_;
  TileScheduler& tiles_;
  std::set<std::uint64_t> needs_;  // each makes a line in the scheduler
};

}  // namespace gpuherd
