#pragma once

#include <map>
#include <optional>

#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {

// Ids, kept as runs.
class JobSet {
 public:
  // Whether it is new.
  bool insert(JobId job);
  void erase(JobId job);

  [[nodiscard]] bool empty() const { return runs_.empty(); }
  [[nodiscard]] std::optional<JobId> first() const;
  [[nodiscard]] std::optional<JobId> last_within(JobRange range) const;
  [[nodiscard]] JobRanges within(const JobRanges& ranges) const;

 private:
  std::map<JobId, JobId> runs_;  // the first of each, by its last
};

}  // namespace gpuherd
