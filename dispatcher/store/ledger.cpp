#include "gpuherd/dispatcher/store/ledger.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {

void Ledger::add(JobChange change) {
  const auto [entry, is_new] = pending_.try_emplace(change.job, Pending{change.from});
  Pending& pending = entry->second;
  // A running job's memory is noted again and again.
  const bool supersedes = !is_new && change.attempt && changes_[pending.latest].attempt &&
                          changes_[pending.latest].attempt->number == change.attempt->number;
  if (change.attempt) pending.attempt = change.attempt.get();
  if (!supersedes) pending.latest = changes_.size();
  (supersedes ? changes_[pending.latest] : changes_.emplace_back()) = std::move(change);
}

bool Ledger::commit() {
  if (changes_.empty()) return true;
  try {
    store_.update(changes_);
  } catch (const Error& error) {
    problem_ = error.what();
    return false;
  }
  changes_ = std::vector<JobChange>();
  pending_.clear();
  problem_.clear();
  return true;
}

StoredJob Ledger::job(JobId id) const {
  std::vector<StoredJob> found = jobs({id, id}, 1);
  if (found.empty()) fail("there is no job {}", id.value);
  return std::move(found.front());
}

std::vector<StoredJob> Ledger::jobs(JobRange range, std::uint64_t most) const {
  std::vector<StoredJob> found = store_.jobs(range, most);
  for (StoredJob& job : found) {
    const auto pending = pending_.find(job.id);
    if (pending == pending_.end()) continue;
    job.status = changes_[pending->second.latest].status;
    if (pending->second.attempt != nullptr) job.attempt = *pending->second.attempt;
    if (job.attempt && job.attempt->number != job.status.attempts) job.attempt.reset();
  }
  return found;
}

Tally Ledger::tally(JobRange range) const {
  Tally tally = store_.tally(range);
  for (auto job = pending_.lower_bound(range.first); job != pending_.upper_bound(range.last);
       ++job) {
    --tally[job->second.stored_state];
    ++tally[changes_[job->second.latest].status.state];
  }
  return tally;
}

void Ledger::add_pending(std::span<const JobState> states, JobRange range,
                         std::vector<JobId>& jobs) const {
  for (auto job = pending_.lower_bound(range.first); job != pending_.upper_bound(range.last);
       ++job) {
    if (std::ranges::count(states, changes_[job->second.latest].status.state) > 0)
      jobs.push_back(job->first);
  }
}

std::vector<JobId> Ledger::jobs_in(std::span<const JobState> states,
                                   const JobRanges& ranges) const {
  std::vector<JobId> found = store_.jobs_in(states, ranges);
  std::erase_if(found, [&](JobId job) { return pending_.contains(job); });
  for (const JobRange& range : ranges) add_pending(states, range, found);
  std::ranges::sort(found);
  return found;
}

std::optional<JobId> Ledger::first_unsuccessful(JobRange range) const {
  std::vector<JobId> found;
  add_pending(kUnsuccessfulStates, range, found);
  for (const JobState state : kUnsuccessfulStates) {
    for (const JobId job : store_.jobs_in(state, range, pending_.size() + 1)) {
      if (!pending_.contains(job)) found.push_back(job);
    }
  }
  return found.empty() ? std::nullopt : std::optional(std::ranges::min(found));
}

}  // namespace gpuherd
