#pragma once

#include <chrono>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/client/batch_record.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd {

// What `--resume` goes by: a batch's outcomes, one line each as they arrive, and the jobs that were
// added to it. docs/reference/clusters.md has the format.
class Journal {
 public:
  // What a user has done to a job.
  enum class Action : std::uint8_t { none, held, released, cancelled };
  struct Outcome {
    JobReport report;
    Action action = Action::none;
    std::string inputs;  // see InputStamps
  };

  // Locks the folder. Without `resume`, an earlier record is moved aside.
  Journal(RecordFolder folder, bool resume);

  // Null unless an earlier run had this very job succeed, or a user cancel it.
  [[nodiscard]] const Outcome* earlier_outcome(const std::string& fingerprint) const;
  // Whether it is held, if a user has changed that.
  [[nodiscard]] std::optional<bool> earlier_hold(const std::string& fingerprint) const;
  // Successes of jobs that the batch no longer has in that form.
  [[nodiscard]] std::size_t outdated(const std::vector<std::string>& fingerprints) const;

  // Those of them that have one of these names no longer count, since the job that has taken the
  // name will overwrite what they have made.
  void void_superseded(const std::vector<std::string>& fingerprints,
                       const std::set<std::string>& names);

  void record(const std::string& fingerprint, const Outcome& outcome);
  // Gets the lines off this node's page cache, at most once a second unless `now`.
  void sync(bool now);

  void keep(const AddedJobs& added) const;
  [[nodiscard]] std::vector<AddedJobs> added_earlier() const;

 private:
  void read_earlier(const std::string& path);

  RecordFolder folder_;
  std::unordered_map<std::string, Outcome> earlier_;
  std::unordered_map<std::string, bool> holds_;
  Fd lock_;
  Fd file_;
  std::uint64_t size_ = 0;
  std::uint64_t synced_size_ = 0;
  std::chrono::steady_clock::time_point synced_at_;
};

}  // namespace gpuherd
