#include "gpuherd/dispatcher/store/ledger.hpp"

#include "gpuherd/common/fail.hpp"

namespace gpuherd {

JobRecord& Ledger::edit(JobId job) {
  auto change = changed_.find(job);
  if (change == changed_.end()) {
    JobRecord stored = record(job);
    const JobState state = stored.report.state;
    change = changed_.emplace(job, Change{std::move(stored), state}).first;
  }
  return change->second.record;
}

JobRecord& Ledger::set_state(JobId job, JobState state) {
  JobRecord& record = edit(job);
  const JobState before = std::exchange(record.report.state, state);
  if (before != state) listener_(job, before, state);
  return record;
}

bool Ledger::commit() {
  if (!changed_.empty()) {
    std::vector<const JobRecord*> records;
    records.reserve(changed_.size());
    for (const auto& [job, change] : changed_) records.push_back(&change.record);
    try {
      store_.update(records);
    } catch (const Error& error) {
      problem_ = error.what();
      return false;
    }
    changed_.clear();
    problem_.clear();
  }
  for (const auto& action : std::exchange(actions_, {})) action();
  return true;
}

JobRecord Ledger::record(JobId job) {
  std::vector<JobRecord> found = records({job, job}, 1);
  if (found.empty()) fail("there is no job {}", job.value);
  return std::move(found.front());
}

std::vector<JobRecord> Ledger::records(JobRange range, std::uint64_t most) {
  std::vector<JobRecord> records = store_.records(range, most);
  for (JobRecord& record : records) {
    if (const auto change = changed_.find(record.report.id); change != changed_.end())
      record = change->second.record;
  }
  return records;
}

Tally Ledger::tally(JobRange range) {
  Tally tally = store_.tally(range);
  for (auto change = changed_.lower_bound(range.first); change != changed_.upper_bound(range.last);
       ++change) {
    --tally[change->second.stored_state];
    ++tally[change->second.record.report.state];
  }
  return tally;
}

}  // namespace gpuherd
