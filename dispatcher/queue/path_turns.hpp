// Jobs that write a path which another reads or writes take turns.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/common/ids.hpp"
#include "gpuherd/common/jobs/job.hpp"

namespace gpuherd {

using PathUses = std::shared_ptr<const std::vector<PathUse>>;

// Null for a job that has none.
PathUses shared_path_uses(const JobSpec& job);

// Of the jobs that could otherwise run, the earlier goes first. One that is held, or waits for
// other jobs, has no place in line, and so these turns never close a cycle.
class PathTurns {
 public:
  // Whether it has its turn. If not, it is in line from now on.
  bool ask(WorkId job, const PathUses& uses);
  // For one that is running already.
  void grant(WorkId job, const PathUses& uses);
  // Whether or not it is known here.
  void remove(WorkId job);

  [[nodiscard]] bool has_candidates() const { return !candidates_.empty(); }
  // Looks at one job that may be next. Returns it if it has its turn now.
  std::optional<WorkId> try_next();

  struct Obstacle {
    WorkId job;
    std::string path;
  };
  [[nodiscard]] std::optional<Obstacle> obstacle_for(WorkId job) const;

 private:
  struct Users {
    std::set<WorkId> readers;
    std::set<WorkId> writers;

    std::set<WorkId>& like(const PathUse& use) { return use.is_written ? writers : readers; }
    [[nodiscard]] bool empty() const { return readers.empty() && writers.empty(); }
  };
  struct Path {
    Users holding;
    Users waiting;
  };
  struct Job {
    PathUses uses;
    bool has_turn = false;
  };

  std::unordered_map<std::string, Path> paths_;
  std::unordered_map<WorkId, Job> jobs_;
  std::set<WorkId> candidates_;
};

}  // namespace gpuherd
