#pragma once

#include "gpuherd/agent/devices/setup.hpp"
#include "gpuherd/dispatcher/server/job_loop.hpp"

namespace gpuherd {

// Finished jobs and their logs: keeps both within their bounds, oldest out first. The jobs that are
// `spared` are those that some client waits for.
class History {
 public:
  History(const Setup& setup, Store& store, JobLoop& jobs)
      : setup_(setup),
        store_(store),
        jobs_(jobs),
        log_bytes_(store.jobs().total_log_bytes()),
        ended_since_trim_(trim_step()) {}

  void on_change(const JobChange& change);
  void on_client_left() {
    if (std::exchange(has_spared_some_, false) || store_.has_abandoned_jobs())
      ended_since_trim_ = trim_step();
  }

  [[nodiscard]] bool is_trim_due() const {
    return (ended_since_trim_ >= trim_step() || logs_have_grown_) && !jobs_.needs_history();
  }
  // Right after a commit.
  void trim(const JobRanges& spared);

  // Removes the finished ones among `jobs`, and returns them.
  Sliced<JobRanges> clean(JobRanges jobs, std::function<JobRanges()> spared);

 private:
  std::vector<JobId> choose_oldest(const JobRanges& spared);
  Sliced<> shrink();
  void remove_logs(const std::vector<JobId>& jobs) const;
  void remove(const std::vector<JobId>& jobs, Removal removal);
  void trim_logs();
  // A hundredth of the bound, so that most turns cost nothing and none costs much.
  [[nodiscard]] std::uint64_t trim_step() const { return (setup_.settings.history_jobs / 100) + 1; }

  const Setup& setup_;
  Store& store_;
  JobLoop& jobs_;
  std::uint64_t log_bytes_;
  bool logs_have_grown_ = false;
  bool has_spared_some_ = false;
  std::uint64_t ended_since_trim_;
};

}  // namespace gpuherd
