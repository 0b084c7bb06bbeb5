#pragma once

#include <functional>
#include <set>

#include "gpuherd/cluster/journal.hpp"
#include "gpuherd/cluster/messages.hpp"
#include "gpuherd/common/jobs/sibling_index.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

// Rank 0's loop around the dispatcher's queue. Its executor is the nodes, and its store the
// journal.
class BatchQueue {
 public:
  using Send = std::function<void(std::size_t node, Assignment)>;

  // Throws for a job that no node could run.
  BatchQueue(Submission submission, std::vector<NodeOffer> nodes, Send send);

  // Admits the jobs that the journal does not have as done.
  void begin(const std::string& record_folder, bool resume);
  void on_report(std::size_t node, JobReport report);
  // Sends the jobs that can start, and records those that have ended.
  void advance();

  [[nodiscard]] const Tally& tally() const { return tally_; }
  [[nodiscard]] std::size_t outdated() const { return journal_ ? journal_->outdated() : 0; }
  std::vector<ClusterOutcome> take_outcomes();

 private:
  void release(JobId job, SiblingIndex& siblings, std::set<std::string>& known_names);
  void assign(JobId job, std::uint32_t attempt, std::size_t node);
  void note(const JobChange& change);
  // None for a command, and for a built-in kernel.
  [[nodiscard]] KernelSources kernels_of(const JobSpec& job) const;

  Submission submission_;
  std::vector<NodeOffer> nodes_;
  Send send_;
  KernelSources kernels_;
  std::set<NodeDemand> demands_;
  std::vector<const NodeDemand*> demand_of_;
  JobQueue queue_{{}, {}};
  std::unique_ptr<Journal> journal_;
  std::string run_name_;
  std::vector<ClusterOutcome> outcomes_;
  Tally tally_;
};

}  // namespace gpuherd
