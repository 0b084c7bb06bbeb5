#pragma once

#include <map>
#include <vector>

#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {

// The jobs that a node's assigned jobs have submitted there, directly or through others. A parent's
// work is done only when theirs is. Ids are those of the node's queue.
class Offspring {
 public:
  void add(JobId parent, JobRange jobs);
  // True if that job has any. It is then kept as `known_as` until they are done.
  bool on_success(JobId parent, JobId known_as);
  void forget(JobId parent) { families_.erase(parent); }

  // Before the queue is asked for its outstanding jobs. False if there is no need to.
  bool begin_look();
  void add_outstanding(const JobRanges& jobs);
  // The parents that had ended by then, and have none among those jobs.
  std::vector<JobId> take_done();

 private:
  struct Family {
    JobRanges jobs;
    JobId known_as;  // 0 while the parent runs
    bool is_looked_at = false;
  };

  std::map<JobId, Family> families_;
  JobRanges outstanding_;
};

}  // namespace gpuherd
