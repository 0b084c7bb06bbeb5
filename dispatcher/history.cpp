#include "gpuherd/dispatcher/history.hpp"

#include <unistd.h>

#include <algorithm>

namespace gpuherd {

void History::on_log_grown(JobRecord& record, std::uint64_t bytes) {
  log_bytes_ += bytes - std::exchange(record.log_bytes, bytes);
  logs_have_grown_ = log_bytes_ > core_.site.settings.all_logs_size;
}

void History::trim(JobId keep_from) {
  const std::uint64_t bound = core_.site.settings.history_jobs;
  const std::uint64_t step = trim_step();
  if (std::exchange(logs_have_grown_, false)) trim_logs();
  if (ended_since_trim_ < step) return;
  const Tally tally = core_.store.tally();
  const std::uint64_t finished = tally.total() - tally.unfinished();
  const std::uint64_t excess = finished - std::min(finished, bound);
  const std::vector<JobId> oldest =
      core_.store.oldest_finished(keep_from, std::min(excess, 2 * step));
  ended_since_trim_ = 0;
  remove(oldest);
  if (oldest.size() == 2 * step) ended_since_trim_ = step;
}

void History::trim_logs() {
  constexpr std::uint64_t kMostAtOnce = 100;
  for (const Store::LogSize& log : core_.store.oldest_logs(kMostAtOnce)) {
    if (log_bytes_ <= core_.site.settings.all_logs_size) return;
    unlink(core_.site.folder.log_of(log.job).c_str());
    JobRecord& record = core_.ledger.edit(log.job);
    on_log_grown(record, 0);
    record.report.warnings.emplace_back(
        "its log was removed to keep all logs within \"all_logs_size\"");
  }
}

JobRanges History::clean(const JobRanges& jobs, const JobRanges& spared) {
  const auto finished_states = std::span(kJobStates).subspan(kUnfinishedStates.size());
  std::vector<JobId> finished = core_.store.jobs_in(finished_states, jobs);
  std::erase_if(finished, [&](JobId job) { return any_contains(spared, job); });
  remove(finished);
  return to_ranges(finished);
}

void History::remove(const std::vector<JobId>& jobs) {
  if (jobs.empty()) return;
  // The logs go first: on a full disk, that makes the room which the transaction needs.
  for (const JobId job : jobs) unlink(core_.site.folder.log_of(job).c_str());
  core_.ledger.commit();
  core_.store.remove(jobs);
  log_bytes_ = core_.store.total_log_bytes();
}

}  // namespace gpuherd
