#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/common/jobs/ranges.hpp"

namespace gpuherd {

// The reason of a job that waited for `failed`.
std::string why_skipped(JobId failed);

// Who waits for whom. All jobs that wait for the same range share one gate, so a sweep after a
// sweep costs the sum of their sizes and not the product.
class Dependencies {
 public:
  // Whether the job has to wait. Jobs that are not `unfinished` count as having succeeded.
  bool add(JobId job, const JobRanges& after, const std::function<bool(JobId)>& unfinished);

  // The jobs that now wait no more: because they may start, or because they never can.
  std::vector<JobId> on_ended(JobId job, bool succeeded);

  [[nodiscard]] std::optional<JobRange> awaited_by(JobId job) const;

  // Adds all that wait for one of `jobs`, directly or not.
  void add_followers(std::set<JobId>& jobs) const;

 private:
  struct Gate {
    JobRange range;
    std::uint64_t unfinished = 0;  // 0 once it has opened or broken
    std::vector<JobId> waiters;
  };

  std::map<JobRange, std::shared_ptr<Gate>> gates_;
  std::unordered_map<JobId, std::vector<std::shared_ptr<Gate>>> memberships_;
  std::unordered_map<JobId, std::set<JobRange>> awaited_;
};

}  // namespace gpuherd
