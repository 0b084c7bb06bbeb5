#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/dispatcher/store/store.hpp"

namespace gpuherd {

// The store with the queue's latest changes on top. It collects them for one commit; while the disk
// is full they pile up.
class Ledger {
 public:
  explicit Ledger(Store& store) : store_(store) {}

  void add(JobChange change);
  // Whether everything is stored now.
  bool commit();
  // Why the last commit failed; empty if it did not.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool is_clean() const { return changes_.empty(); }

  [[nodiscard]] StoredJob job(JobId id) const;
  [[nodiscard]] std::vector<StoredJob> jobs(JobRange range, std::uint64_t most) const;
  [[nodiscard]] Tally tally(JobRange range) const;
  // In order of id.
  [[nodiscard]] std::vector<JobId> unsuccessful(const Awaited& among, std::size_t most) const;

 private:
  struct Pending {
    JobState stored_state = JobState::queued;
    std::size_t latest = 0;  // in `changes_`
    const AttemptRecord* attempt = nullptr;
  };

  Store& store_;
  std::vector<JobChange> changes_;
  std::map<JobId, Pending> pending_;
  std::set<JobId> pending_unsuccessful_;
  std::string problem_;
};

}  // namespace gpuherd
