#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/queue/job_set.hpp"
#include "gpuherd/dispatcher/queue/range_index.hpp"
#include "gpuherd/model/jobs/job_status.hpp"

namespace gpuherd {

// Who waits for whom. All jobs that wait for the same ones share a gate, and a gate watches only
// one of its jobs at a time, so the cost does not grow with the number of jobs behind a gate.
class Dependencies {
 public:
  struct Gate {
    Awaited awaited;
    bool is_open = false;
    JobId failed;  // why it never will be, or 0
    std::vector<WorkId> waiters;
  };

  struct Freed {
    WorkId waiter;  // may have ended since
    JobId failed;   // or 0
  };

  void add(JobId job);
  // See NameResolved.
  void add_bearers(const std::string& name, const JobRanges& jobs, JobId unknown_from);
  void on_ended(JobId job, bool succeeded);

  // Null if all of them have ended, which counts as success.
  std::shared_ptr<const Gate> wait(WorkId waiter, const Awaited& awaited);
  // A job one of whose gates has opened or never will.
  std::optional<Freed> take_freed();
  [[nodiscard]] bool has_freed() const { return !decided_.empty(); }

  // All of them for an empty name; otherwise those that are known to bear it.
  [[nodiscard]] const JobSet& unfinished(const std::string& name) const;
  [[nodiscard]] JobId bearers_unknown_from(const std::string& name) const;
  [[nodiscard]] bool has_gate(const Awaited& awaited) const;

  // Adds all that wait for one of `jobs`, directly or not. `job_of` gives 0 for one that has ended.
  void add_followers(std::set<JobId>& jobs, const std::function<JobId(WorkId)>& job_of) const;

 private:
  struct Gates {
    std::map<JobRange, std::shared_ptr<Gate>> by_range;
    RangeIndex index;
    std::map<JobId, std::set<JobRange>> watched;  // may still list gates that are gone
  };
  // The jobs of one name, or all jobs.
  struct Family {
    JobSet unfinished;
    JobId unknown_from;
    Gates on_success;
    Gates on_any_end;
  };

  [[nodiscard]] const Family& family(const std::string& name) const;
  void on_ended(Family& family, JobId job, bool succeeded);
  void watch_another(Gates& gates, const JobSet& unfinished, JobId job);
  void decide(Gates& gates, JobRange range, JobId failed);

  Family all_;
  std::map<std::string, Family> named_;
  std::multimap<JobId, Family*> names_of_;
  JobId latest_unknown_from_;
  std::deque<std::shared_ptr<Gate>> decided_;
  std::size_t freed_of_first_ = 0;
};

}  // namespace gpuherd
