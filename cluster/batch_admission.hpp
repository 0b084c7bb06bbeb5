#pragma once

#include "gpuherd/cluster/batch_options.hpp"
#include "gpuherd/cluster/batch_recorder.hpp"

namespace gpuherd {

// Brings jobs into a batch's queue: those of the file, and those that users add. A job that an
// earlier run has done, and whose outcome still stands, inherits that outcome.
class BatchAdmission {
 public:
  BatchAdmission(Dispatcher& dispatcher, BatchRecorder& recorder, Submitter rank_0)
      : dispatcher_(dispatcher), recorder_(recorder), rank_0_(std::move(rank_0)) {}

  // Throws, and leaves the record alone, for a job that no node could run.
  void begin(Submission job_file, const BatchOptions& options);
  JobRange add(Submit request);

  // True for a job that was added with its submitter's variables.
  [[nodiscard]] bool has_own_submitter(JobId job) const {
    return any_contains(with_own_submitter_, job);
  }

 private:
  // A submission on its way in.
  struct Arrival;

  JobRange add(AddedJobs added, bool is_new);
  JobRanges awaited_as(const std::string& name, AddedJobs& added, bool is_new);
  // `on_accepted` is called before anything of it is recorded.
  JobRange admit(Submission submission, Submitter submitter, bool may_inherit,
                 const std::function<void()>& on_accepted);
  void take_up_earlier_run(Arrival& arrival, std::size_t position);
  [[nodiscard]] bool is_outdated(Arrival& arrival, std::size_t position,
                                 const Journal::Outcome& earlier);

  Dispatcher& dispatcher_;
  BatchRecorder& recorder_;
  Submitter rank_0_;
  std::set<JobId> to_run_;  // while earlier runs are taken up
  std::size_t changed_ = 0;
  JobRanges with_own_submitter_;
};

// Lets other jobs go on meanwhile. Throws what the request threw.
JobRanges run_to_end(Dispatcher& dispatcher, Sliced<JobRanges> request);

}  // namespace gpuherd
