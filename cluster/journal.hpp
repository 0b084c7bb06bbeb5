#pragma once

#include <chrono>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/common/jobs/job.hpp"
#include "gpuherd/common/jobs/report.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

struct ClusterOutcome {
  JobReport report;
  std::string host;
  std::string log;
  bool from_earlier_run = false;
};

// A batch's outcomes, one line each as they arrive, and its logs; docs/clusters.md has the format.
// A job is known by a fingerprint of what it does and of what it waits for, so that one that has
// changed, and all that follow it, count as not done.
class Journal {
 public:
  // Without `resume`, an earlier record is moved aside.
  Journal(const std::string& folder, const Submission& submission, bool resume);

  // Null unless an earlier run finished this very job.
  [[nodiscard]] const ClusterOutcome* earlier_success(JobId job) const;
  // Successes of jobs that the file no longer has in that form.
  [[nodiscard]] std::size_t outdated() const;

  void record(const ClusterOutcome& outcome);
  // Gets the lines off this node's page cache, at most once a second unless `now`.
  void sync(bool now);

  [[nodiscard]] std::string logs() const { return folder_ + "/logs"; }

 private:
  void read_earlier(const std::string& path);

  std::string folder_;
  std::vector<std::string> fingerprints_;
  std::unordered_map<std::string, ClusterOutcome> successes_;
  Fd lock_;
  Fd file_;
  std::uint64_t size_ = 0;
  std::uint64_t synced_size_ = 0;
  std::chrono::steady_clock::time_point synced_at_;
};

}  // namespace gpuherd
