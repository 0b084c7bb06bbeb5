#pragma once

#include <map>
#include <set>

#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "gpuherd/model/scheduling/request.hpp"

namespace gpuherd {

// Gives up on the `init` of some calls once it has failed three times in a row, and in every
// process that was running by then. Even so it is tried once on each device, so that one bad card
// does not doom the jobs of the others.
class FailingInits {
 public:
  // Empty if a new process is worth starting. Failures before the order's `fresh_since` are void.
  std::string why_futile(const Start& order);
  void on_started(JobId call, const Start& order);
  // `failure` is empty unless its `init` has failed.
  void on_ended(JobId job, const std::string& failure, Time now);

 private:
  struct Record {
    std::set<JobId> running;
    std::set<JobId> may_succeed;  // those that were running at the third failure
    std::uint32_t failures = 0;
    std::set<std::vector<DeviceIndex>> failed_on;
    Time failed_at;
    std::string reason;
  };

  std::map<std::uint64_t, Record> records_;  // by reuse key
  std::map<JobId, Start> orders_;            // of the calls that run
};

}  // namespace gpuherd
