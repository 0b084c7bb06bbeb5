#include "gpuherd/dispatcher/server/history.hpp"

#include <unistd.h>

#include <algorithm>

namespace gpuherd {

void History::on_change(const JobChange& change) {
  log_bytes_ += change.log_growth;
  logs_have_grown_ |= change.log_growth > 0 && log_bytes_ > setup_.settings.all_logs_size;
  if (is_finished(change.status.state)) ++ended_since_trim_;
}

void History::trim(const JobRanges& spared) {
  const std::uint64_t step = trim_step();
  if (std::exchange(logs_have_grown_, false)) trim_logs();
  if (ended_since_trim_ < step) return;
  ended_since_trim_ = 0;
  if (store_.has_abandoned_jobs()) {
    store_.remove_abandoned_jobs(jobs_.slices().size());
    if (!store_.has_abandoned_jobs()) jobs_.slices().run(shrink(), [](Sliced<>& /*work*/) {});
    ended_since_trim_ = step;
    return;
  }
  const JobRanges leaving = store_.groups().leaving();
  const std::vector<JobId> oldest =
      leaving.empty() ? choose_oldest(spared)
                      : store_.jobs().ids_within(leaving[0], jobs_.slices().size());
  remove(oldest, Removal::trimmed);
  if (!oldest.empty()) ended_since_trim_ = step;
}

// A sweep goes whole, and only once those that ended after it fill the history by themselves.
std::vector<JobId> History::choose_oldest(const JobRanges& spared) {
  const std::uint64_t finished = store_.groups().jobs_in_ended();
  std::uint64_t excess = finished - std::min(finished, setup_.settings.history_jobs);
  has_spared_some_ = excess > 0 && !spared.empty();
  // Those that are spared do not count, or they would push out all that is newer.
  for (auto range = spared.begin(); excess > 0 && range != spared.end(); ++range) {
    const Tally kept = store_.groups().tally(*range);
    excess -= std::min(excess, kept.total() - kept.unfinished());
  }
  if (excess == 0) return {};

  const std::size_t most = jobs_.slices().size();
  std::vector<JobId> oldest;
  std::optional<JobRange> large;
  store_.groups().for_each_ended([&](const JobGroupRow& group) {
    if (without({group.jobs}, spared) != JobRanges{group.jobs}) return true;
    const std::uint64_t size = store_.groups().tally(group).total();
    if (oldest.empty() && size > most && size <= excess) large = group.jobs;
    if (oldest.size() + size > std::min<std::uint64_t>(most, excess)) return false;
    std::ranges::copy(store_.jobs().ids_within(group.jobs, size), std::back_inserter(oldest));
    return true;
  });
  if (!large) return oldest;
  store_.begin_removal(*large);
  return store_.jobs().ids_within(*large, most);
}

void History::trim_logs() {
  constexpr std::uint64_t kMostAtOnce = 100;
  for (const LogSize& log : store_.jobs().oldest_logs(kMostAtOnce)) {
    if (log_bytes_ <= setup_.settings.all_logs_size) return;
    unlink(setup_.folder.log_of(log.job).c_str());
    unlink(setup_.folder.result_file_of(log.job).c_str());
    store_.note_log_removed(log.job);
    log_bytes_ -= std::min(log_bytes_, log.bytes);
  }
}

Sliced<JobRanges> History::clean(JobRanges jobs, std::function<JobRanges()> spared) {
  Slices& slices = jobs_.slices();
  JobRanges removed;
  // The logs go first: on a full disk, that makes the room which a transaction needs.
  constexpr std::array kLogsThenJobs{true, false};
  for (const bool only_logs : kLogsThenJobs) {
    for (JobRange left : without(jobs, jobs_.queue().unfinished_within(jobs))) {
      for (bool is_last = false; !is_last;) {
        while (jobs_.needs_history()) co_await std::suspend_always();
        std::vector<JobId> ids = store_.jobs().ids_within(left, slices.size());
        const std::size_t found = ids.size();
        is_last = found < slices.size();
        if (!is_last) left.first = {ids.back().value + 1};
        std::erase_if(ids, [&, needed = spared()](JobId job) {
          return any_contains(needed, job) || jobs_.queue().is_unfinished(job);
        });
        if (only_logs) {
          remove_logs(ids);
        } else {
          remove(ids, Removal::cleaned);
          std::ranges::copy(to_ranges(ids), std::back_inserter(removed));
        }
        co_await slices.step(1 + found);
      }
    }
  }
  co_await shrink();
  co_return merge_ranges(std::move(removed));
}

Sliced<> History::shrink() {
  while (store_.database().shrink()) co_await std::suspend_always();
}

void History::remove_logs(const std::vector<JobId>& jobs) const {
  for (const JobId job : jobs) {
    unlink(setup_.folder.log_of(job).c_str());
    unlink(setup_.folder.end_hook_log_of(job).c_str());
    unlink(setup_.folder.result_file_of(job).c_str());
  }
}

void History::remove(const std::vector<JobId>& jobs, Removal removal) {
  remove_logs(jobs);
  log_bytes_ -= std::min(log_bytes_, jobs_.remove(jobs, removal));
}

}  // namespace gpuherd
