#pragma once

#include <functional>
#include <set>

#include "gpuherd/client/batch_jobs.hpp"
#include "gpuherd/cluster/batch_hooks.hpp"
#include "gpuherd/cluster/fingerprints.hpp"
#include "gpuherd/cluster/journal.hpp"
#include "gpuherd/cluster/messages.hpp"
#include "gpuherd/cluster/record_desk.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

struct BatchOptions {
  std::string job_file;
  std::string record_folder;
  bool resume = false;
  std::function<void(const std::string&)> on_notice;
  std::function<void(const Tally&)> on_progress;
  int interrupt = -1;  // the batch ends at once when this descriptor is readable
};

// Rank 0's loop around the dispatcher's queue. Its executor is the nodes, and its store the record
// folder.
class BatchQueue {
 public:
  using Send = std::function<void(std::size_t node, const ClusterMessage&)>;

  // Admits the jobs that are not done. Throws, and leaves the record alone, for one that no node
  // could run.
  BatchQueue(Submission submission, std::vector<NodeOffer> nodes, const BatchOptions& options,
             Submitter submitter, Send send);

  void on_report(std::size_t node, JobReport report);
  void on_status(std::size_t node, NodeStatus status) { node_status_.at(node) = std::move(status); }
  // Serves requests, sends the jobs that can start, and records those that have ended.
  void advance();
  // Tells the record's readers that nothing more will happen.
  void end();

  [[nodiscard]] const Tally& tally() const { return jobs_.tally(); }
  [[nodiscard]] bool is_done() const { return tally().unfinished() == 0 && hooks_.is_idle(); }

 private:
  // A submission on its way in.
  struct Arrival;
  enum class Source : std::uint8_t { file, earlier_addition, new_addition };

  // batch_admission.cpp
  std::vector<const NodeDemand*> weigh(const Submission& submission);
  JobRange add(AddedJobs added, bool is_new);
  JobRanges awaited_as(const std::string& name, AddedJobs& added, bool is_new);
  void add_earlier_additions();
  JobRange admit(Submission submission, const std::vector<const NodeDemand*>& demands,
                 Source source);
  void admit_job(Arrival& arrival, std::size_t position);
  [[nodiscard]] const JobReport* outcome_that_stands(Arrival& arrival, std::size_t position) const;
  void release(Arrival& arrival, std::size_t position);

  Reply answer(Request request);
  JobRanges tell_queue(const JobRanges& jobs,
                       const std::function<std::optional<Event>(JobId)>& event_for);
  void apply(Event event);
  void note_changes();
  void note(const JobChange& change, JobChanged news);
  void post(JobChanged news);
  void assign(JobId job, std::uint32_t attempt, const Start& order);
  void call_hook(const EndHook& hook, JobRange jobs, bool of_sweep);
  [[nodiscard]] std::string hook_marker(JobId job, bool of_sweep) const;
  [[nodiscard]] BatchPulse pulse() const;
  [[nodiscard]] std::optional<Seconds> usual_time(JobId job) const;
  // None for a command, and for a built-in kernel.
  [[nodiscard]] KernelSources kernels_of(const JobSpec& job) const;

  std::vector<NodeOffer> nodes_;
  std::vector<NodeStatus> node_status_;
  const BatchOptions& options_;
  RecordFolder folder_;
  Send send_;
  KernelSources kernels_;
  std::set<NodeDemand> demands_;
  std::vector<const NodeDemand*> demand_of_;
  JobQueue queue_{{}, {}};
  BatchJobs jobs_;
  Fingerprints fingerprints_;
  std::set<JobId> unsuccessful_;
  std::map<JobId, std::size_t> node_of_;
  std::map<JobId, Seconds> latest_time_;  // of a success in each group, by its first job
  std::optional<Journal> journal_;
  std::optional<RecordDesk> desk_;
  BatchHooks hooks_;
  std::string run_name_;
  std::uint64_t log_size_;
};

}  // namespace gpuherd
