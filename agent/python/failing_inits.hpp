#pragma once

#include <map>
#include <set>

#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// Gives up on the `init` of some calls once it has failed three times in a row, and in every
// process that was running by then. So one bad card does not doom the jobs of the others.
class FailingInits {
 public:
  // Empty if a new process is worth starting. Failures before `fresh_since` are void.
  std::string why_futile(std::uint64_t reuse_key, Time fresh_since);
  void on_started(JobId call, std::uint64_t reuse_key);
  // `failure` is empty unless its `init` has failed.
  void on_ended(JobId job, const std::string& failure, Time now);

 private:
  struct Record {
    std::set<JobId> running;
    std::set<JobId> may_succeed;  // those that were running at the third failure
    std::uint32_t failures = 0;
    Time failed_at;
    std::string reason;
  };

  std::map<std::uint64_t, Record> records_;  // by reuse key
  std::map<JobId, std::uint64_t> kinds_;
};

}  // namespace gpuherd
