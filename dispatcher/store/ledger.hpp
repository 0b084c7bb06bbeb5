#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/store/store.hpp"

namespace gpuherd {

// Collects a turn's changes to jobs for one commit, and holds back what must not happen before they
// are stored. While the disk is full, both simply pile up.
class Ledger {
 public:
  using StateListener = std::function<void(JobId, JobState from, JobState to)>;

  Ledger(Store& store, StateListener listener) : store_(store), listener_(std::move(listener)) {}

  // The reference lasts until the next commit. The state is changed with `set_state`.
  JobRecord& edit(JobId job);
  JobRecord& set_state(JobId job, JobState state);
  void after_commit(std::function<void()> action) { actions_.push_back(std::move(action)); }

  // Whether everything is stored now. Runs the actions if so.
  bool commit();
  // Why the last commit failed; empty if it did not.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool is_clean() const { return changed_.empty() && actions_.empty(); }

  // These see the changes that are not stored yet.
  JobRecord record(JobId job);
  std::vector<JobRecord> records(JobRange range, std::uint64_t most);
  Tally tally(JobRange range);

 private:
  struct Change {
    JobRecord record;
    JobState stored_state;
  };

  Store& store_;
  StateListener listener_;
  std::map<JobId, Change> changed_;
  std::vector<std::function<void()>> actions_;
  std::string problem_;
};

}  // namespace gpuherd
