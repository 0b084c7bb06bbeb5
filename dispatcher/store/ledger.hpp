#pragma once

#include <deque>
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
  // Also if their ends are not stored yet, since that may be what makes room on a full disk.
  std::uint64_t remove(const std::vector<JobId>& jobs, Removal removal);
  // Why the last commit failed; empty if it did not.
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool is_clean() const { return pending_.empty(); }

  [[nodiscard]] StoredJob job(JobId id) const;
  [[nodiscard]] std::vector<StoredJob> jobs(JobRange range, std::uint64_t most) const;
  [[nodiscard]] Tally tally(JobRange range) const;
  // The jobs that did not succeed, while a full disk keeps that from being stored.
  [[nodiscard]] std::vector<JobId> unstored_failures() const {
    return {pending_unsuccessful_.begin(), pending_unsuccessful_.end()};
  }
  // In order of id.
  [[nodiscard]] std::vector<JobId> unsuccessful(const Awaited& among, std::size_t most) const;

 private:
  struct Pending {
    JobState stored_state = JobState::queued;
    JobChange* latest = nullptr;
    const AttemptRecord* attempt = nullptr;
  };

  void store(const std::vector<const JobChange*>& changes);
  void note_stored(const JobChange& change);

  Store& store_;
  std::deque<JobChange> changes_;
  std::map<JobId, Pending> pending_;
  std::set<JobId> pending_unsuccessful_;
  std::string problem_;
};

}  // namespace gpuherd
