#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "gpuherd/dispatcher/executors/executor.hpp"

namespace gpuherd {

// Gives up on the `init` of a submission's calls once it has failed three times in a row, and in
// every process that was starting by then. So one bad card does not doom the jobs of the others.
class FailingInits {
 public:
  // Why that call need not be started; empty if it must. Failures before `fresh_since` are void.
  std::string admit(const JobDescription& call, Time fresh_since);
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

  std::map<std::size_t, Record> records_;
  std::map<JobId, std::size_t> kinds_;
};

}  // namespace gpuherd
