#pragma once

#include <cstdint>
#include <vector>

#include "gpuherd/common/wire/client_protocol.hpp"
#include "gpuherd/dispatcher/core.hpp"

namespace gpuherd {

// Finished jobs and their logs: keeps both within their bounds, oldest out first.
class History {
 public:
  explicit History(const Core& core)
      : core_(core), log_bytes_(core.store.total_log_bytes()), ended_since_trim_(trim_step()) {}

  void on_log_grown(JobRecord& record, std::uint64_t bytes);
  void on_job_ended() { ++ended_since_trim_; }

  [[nodiscard]] bool is_trim_due() const {
    return ended_since_trim_ >= trim_step() || logs_have_grown_;
  }
  // Right after a commit. Jobs from `keep_from` on are awaited by some client, and stay.
  void trim(JobId keep_from);
  // Removes the finished ones among `jobs`, and returns them.
  JobRanges clean(const JobRanges& jobs, const JobRanges& spared);

 private:
  void remove(const std::vector<JobId>& jobs);
  void trim_logs();
  // A hundredth of the bound, so that most turns cost nothing and none costs much.
  [[nodiscard]] std::uint64_t trim_step() const {
    return (core_.site.settings.history_jobs / 100) + 1;
  }

  Core core_;
  std::uint64_t log_bytes_;
  bool logs_have_grown_ = false;
  std::uint64_t ended_since_trim_;
};

}  // namespace gpuherd
