#pragma once

#include <map>

#include "gpuherd/client/batch_jobs.hpp"

namespace gpuherd {

// A cluster's batch as its record folder shows it, while it runs and afterwards.
class BatchView {
 public:
  // Takes the folder, or the job file that it lies beside. Throws if no batch has begun there.
  explicit BatchView(const std::string& path);

  // Reads what rank 0 has written since.
  void refresh();

  [[nodiscard]] const RecordFolder& folder() const { return folder_; }
  [[nodiscard]] const BatchPulse& pulse() const { return pulse_; }
  // Also if it was killed, and has only fallen silent.
  [[nodiscard]] bool has_ended() const { return pulse_.has_ended; }
  [[nodiscard]] const Reply* answer_to(const std::string& request) const;

  JobRanges select(const Select& request);

  [[nodiscard]] JobPage page(const GetJobs& request) const;
  [[nodiscard]] Overview overview(const GetOverview& request) const;
  [[nodiscard]] Progress progress(const JobRanges& jobs) const;

 private:
  [[nodiscard]] BatchPulse read_pulse() const;
  [[nodiscard]] BatchPulse read_pulse_and_judge() const;
  JobRanges earlier_failures(const Select& request);
  void read_record();
  void read_news();

  [[nodiscard]] JobState state_of(JobId job) const;
  [[nodiscard]] Tally tally_of(const JobRanges& jobs) const;
  [[nodiscard]] JobReport report(JobId job) const;
  [[nodiscard]] GroupStatus group_status(const std::string& name, JobRange jobs,
                                         std::uint64_t most_listed) const;

  RecordFolder folder_;
  BatchPulse pulse_;
  std::map<JobId, JobReport> unfinished_;
  std::uint64_t news_read_ = 0;
  BatchJobs jobs_;
  std::map<std::string, Reply> answers_;
};

}  // namespace gpuherd
