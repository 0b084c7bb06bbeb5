#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <set>
#include <unordered_map>
#include <vector>

#include "gpuherd/client/connection.hpp"
#include "gpuherd/cluster/messages.hpp"

namespace gpuherd {

// One node's dispatcher for the length of a batch.
class Node {
 public:
  Node(const StateFolder& folder, const Lead& lead, Submitter submitter);

  // Readable when `collect` may have something.
  [[nodiscard]] int fd() const { return connection_.channel.fd(); }

  void start(Assignment assignment);
  void cancel(JobId job);
  // For rank 0: the jobs that have ended or are given back, under the ids that they were assigned
  // with, and now and then a NodeStatus.
  std::vector<ClusterMessage> collect();
  // For the jobs that others have submitted here, which would go with the dispatcher. False if it
  // was interrupted.
  bool await_other_jobs(const std::function<void(const std::string&)>& notify, int interrupt) const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Asked {
    JobId job;  // 0 for a request that is no submission
    bool fits_elsewhere = false;
  };

  void ask(const Request& request);
  void take_reports(JobPage& page, std::vector<ClusterMessage>& news);
  void take_answer(Reply& reply, std::vector<ClusterMessage>& news);
  void give_back_waiting_jobs();
  void ask_for_status();

  const StateFolder& folder_;
  Submitter submitter_;
  Connection connection_;
  std::deque<Asked> unanswered_;
  std::unordered_map<JobId, JobId> assigned_ids_;
  std::deque<std::pair<Clock::time_point, JobId>> start_by_;
  std::set<JobId> recalled_;           // before their submission was answered
  std::vector<JobReport> unfinished_;  // for the next status
  Clock::time_point next_status_;
};

}  // namespace gpuherd
