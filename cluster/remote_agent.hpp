#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "gpuherd/client/connection.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/cluster/agent_protocol.hpp"
#include "gpuherd/cluster/offspring.hpp"

namespace gpuherd {

// The agent of a node, as a dispatcher on another one reaches it. It runs that dispatcher's jobs in
// the node's own queue, so that they never share a card with other work there by mistake.
class RemoteAgent {
 public:
  RemoteAgent(const StateFolder& folder, const Lead& lead, Submitter submitter);

  // Readable when `collect` may have something.
  [[nodiscard]] int fd() const { return connection_.channel.fd(); }

  void start(Assignment assignment);
  void cancel(JobId job);
  // The jobs that have ended or are given back, under the ids that they were assigned
  // with, and now and then a NodeStatus.
  std::vector<AgentMessage> collect();
  // For the jobs that others have submitted here, which would go with its queue. Returns how
  // many have failed without anybody being told, or nothing if it was interrupted.
  std::optional<std::uint64_t> await_other_jobs(
      const std::function<void(const std::string&)>& notify, const WaitOptions& options,
      std::vector<AgentMessage>& news);

 private:
  using Clock = std::chrono::steady_clock;

  void ask(const Request& request);
  void take_reports(JobPage& page, std::vector<AgentMessage>& news);
  void take_answer(Reply& reply, std::vector<AgentMessage>& news);
  void give_back_waiting_jobs();
  void ask_for_status();
  void tell_of_offspring(const JobRanges& failed, std::vector<AgentMessage>& news);

  const StateFolder& folder_;
  Submitter submitter_;
  Connection connection_;
  struct Question {
    JobId job;  // 0 unless it is a submission
    std::optional<Select::Scope> scope;
  };
  std::deque<Question> unanswered_;
  Offspring offspring_;
  JobRanges own_ids_;  // of all assigned jobs, in the node's queue
  std::unordered_map<JobId, JobId> assigned_ids_;
  std::deque<std::pair<Clock::time_point, JobId>> start_by_;
  std::set<JobId> recalled_;           // before their submission was answered
  std::vector<JobReport> unfinished_;  // for the next status
  Clock::time_point next_status_;
};

}  // namespace gpuherd
