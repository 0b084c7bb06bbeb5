#include "gpuherd/dispatcher/store/ledger.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"

namespace gpuherd {

void Ledger::add(JobChange change) {
  const auto [entry, is_new] = pending_.try_emplace(change.job, Pending{change.from});
  Pending& pending = entry->second;
  if (change.status.state > JobState::succeeded) {
    pending_unsuccessful_.insert(change.job);
  } else {
    pending_unsuccessful_.erase(change.job);
  }
  // A running job's memory is noted again and again.
  const bool supersedes = !is_new && change.attempt && pending.latest->attempt &&
                          pending.latest->attempt->number == change.attempt->number;
  if (change.attempt) pending.attempt = change.attempt.get();
  if (!supersedes) pending.latest = &changes_.emplace_back();
  *pending.latest = std::move(change);
}

// What has piled up goes in parts, so that neither a try nor the room that it needs grows with it.
bool Ledger::commit() {
  constexpr std::size_t kMostAtOnce = 2000;
  while (!changes_.empty()) {
    const std::size_t count = std::min(changes_.size(), kMostAtOnce);
    std::vector<const JobChange*> part;
    for (std::size_t next = 0; next < count; ++next) {
      if (pending_.contains(changes_[next].job)) part.push_back(&changes_[next]);
    }
    try {
      store(part);
    } catch (const Error& error) {
      problem_ = error.what();
      return false;
    }
    for (const JobChange* change : part) note_stored(*change);
    changes_.erase(changes_.begin(), changes_.begin() + static_cast<std::ptrdiff_t>(count));
    if (!problem_.empty()) store_.database().checkpoint();
  }
  problem_.clear();
  return true;
}

// The write-ahead log may be what fills the disk, and after a checkpoint it starts over.
void Ledger::store(const std::vector<const JobChange*>& changes) {
  try {
    store_.update(changes);
  } catch (const Error&) {
    if (store_.database().logged_pages() == 0) throw;
    store_.database().checkpoint();
    store_.update(changes);
  }
}

void Ledger::note_stored(const JobChange& change) {
  Pending& pending = pending_.at(change.job);
  pending.stored_state = change.status.state;
  if (pending.attempt == change.attempt.get()) pending.attempt = nullptr;
  if (pending.latest != &change) return;
  pending_.erase(change.job);
  pending_unsuccessful_.erase(change.job);
}

std::uint64_t Ledger::remove(const std::vector<JobId>& jobs, Removal removal) {
  std::vector<JobId> failures;
  for (const JobRange& range : to_ranges(jobs))
    std::ranges::copy(unsuccessful({range}, range.size()), std::back_inserter(failures));
  const std::uint64_t log_bytes = store_.remove(jobs, to_ranges(failures), removal);
  for (const JobId job : jobs) {
    pending_.erase(job);
    pending_unsuccessful_.erase(job);
  }
  return log_bytes;
}

StoredJob Ledger::job(JobId id) const {
  std::vector<StoredJob> found = jobs({id, id}, 1);
  if (found.empty()) fail("there is no job {}", id.value);
  return std::move(found.front());
}

std::vector<StoredJob> Ledger::jobs(JobRange range, std::uint64_t most) const {
  std::vector<StoredJob> found = store_.jobs().read(range, most);
  for (StoredJob& job : found) {
    const auto pending = pending_.find(job.id);
    if (pending == pending_.end()) continue;
    job.status = pending->second.latest->status;
    if (pending->second.attempt != nullptr) job.attempt = *pending->second.attempt;
    if (job.attempt && job.attempt->number != job.status.attempts) job.attempt.reset();
  }
  return found;
}

Tally Ledger::tally(JobRange range) const {
  Tally tally = store_.groups().tally(range);
  for (auto job = pending_.lower_bound(range.first); job != pending_.upper_bound(range.last);
       ++job) {
    --tally[job->second.stored_state];
    ++tally[job->second.latest->status.state];
  }
  return tally;
}

std::vector<JobId> Ledger::unsuccessful(const Awaited& among, std::size_t most) const {
  std::vector<JobId> found;
  for (auto job = pending_unsuccessful_.lower_bound(among.jobs.first);
       job != pending_unsuccessful_.end() && *job <= among.jobs.last && found.size() < most;
       ++job) {
    if (among.name.empty() || store_.jobs().bears(*job, among.name)) found.push_back(*job);
  }
  for (const JobState state : kUnsuccessfulStates) {
    const std::size_t before = found.size();
    for (JobRange left = among.jobs; found.size() - before < most;) {
      const std::vector<JobId> stored = store_.jobs().in_state(state, left, most, among.name);
      std::ranges::copy_if(stored, std::back_inserter(found),
                           [&](JobId job) { return !pending_.contains(job); });
      if (stored.size() < most) break;
      left.first = {stored.back().value + 1};
    }
  }
  std::ranges::sort(found);
  found.resize(std::min(found.size(), most));
  return found;
}

}  // namespace gpuherd
