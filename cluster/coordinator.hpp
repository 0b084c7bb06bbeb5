#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "gpuherd/cluster/messages.hpp"
#include "gpuherd/common/jobs/dependencies.hpp"

namespace gpuherd {

struct ClusterOutcome {
  JobReport report;
  std::string host;
  std::string log;
  bool from_earlier_run = false;
};

// Which node runs which job next. Pure, like the scheduler. It only weighs each node's load; where
// on the node a job runs, and when, is up to that node's dispatcher.
class Coordinator {
 public:
  struct Start {
    std::size_t node = 0;
    JobId job;
    std::uint32_t attempt = 0;
  };

  // Throws for a job that no node could run.
  Coordinator(const Submission& submission, std::vector<NodeOffer> nodes);

  // Before `begin`: this job has been done already.
  void restore(JobId job, const ClusterOutcome& outcome);
  void begin();

  std::vector<Start> decide();
  // Returns the jobs that have thereby ended for good.
  std::vector<JobId> on_attempt_ended(std::size_t node, JobReport report);

  [[nodiscard]] const Tally& tally() const { return tally_; }
  [[nodiscard]] ClusterOutcome& outcome(JobId job) { return outcomes_[job.value - 1]; }
  // Null for a command, and for the built-in kernel.
  [[nodiscard]] const KernelSource* kernel_of(const JobSpec& job) const;
  std::vector<ClusterOutcome> take_outcomes();

 private:
  // A job's weight on each node, in thousandths of a device or core; 0 where it cannot run.
  struct Demand {
    bool on_cores = false;
    std::vector<std::uint32_t> weights;

    auto operator<=>(const Demand&) const = default;
  };
  using Line = std::set<std::pair<std::int64_t, JobId>>;  // by priority, then position
  using Lines = std::map<Demand, Line>;

  struct Pool {
    std::uint64_t capacity = 0;
    std::uint64_t load = 0;
  };

  Pool& pool_for(const Demand& demand, std::size_t node) {
    return (demand.on_cores ? cores_ : devices_)[node];
  }
  [[nodiscard]] Demand demand_of(const JobSpec& job) const;
  void set_state(JobId job, JobState state);
  void make_ready(JobId job);
  bool start_next(std::vector<Start>& starts);

  const Submission& submission_;
  std::vector<NodeOffer> nodes_;
  std::map<std::string, const KernelSource*> kernels_;
  std::vector<Pool> devices_;
  std::vector<Pool> cores_;
  std::size_t all_devices_ = 0;

  Lines lines_;
  std::vector<Lines::iterator> line_of_;
  Dependencies dependencies_;
  std::vector<ClusterOutcome> outcomes_;
  Tally tally_;
};

// The node's devices that the job names; the usual ones if it names none.
std::vector<const Device*> devices_for(const NodeOffer& node, const JobSpec& job);

}  // namespace gpuherd
