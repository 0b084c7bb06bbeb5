// Jobs that write a path which another reads or writes take turns.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/model/jobs/job.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

using PathUses = std::shared_ptr<const std::vector<PathUse>>;

// Null for a job that has none.
PathUses shared_path_uses(const JobSpec& job);

// Of the jobs that could otherwise run, the first in rank goes first. One that is held, or waits
// for other jobs, has no place in line, and so these turns never close a cycle.
class PathTurns {
 public:
  // Whether it has its turn. If not, it is in line from now on.
  bool ask(Rank job, const PathUses& uses);
  void grant(Rank job, const PathUses& uses);
  // Whether or not it is known here.
  void remove(Rank job);

  [[nodiscard]] bool has_candidates() const { return !candidates_.empty(); }
  // A job in line whose obstacles may have gone.
  Rank take_candidate();

  struct Obstacle {
    Rank job;
    std::string path;
  };
  [[nodiscard]] std::optional<Obstacle> obstacle_for(Rank job) const;

 private:
  struct Users {
    std::set<Rank> readers;
    std::set<Rank> writers;

    std::set<Rank>& like(const PathUse& use) { return use.is_written ? writers : readers; }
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
  std::map<Rank, Job> jobs_;
  std::set<Rank> candidates_;
};

}  // namespace gpuherd
