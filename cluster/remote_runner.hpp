#pragma once

#include "gpuherd/cluster/agent_protocol.hpp"
#include "gpuherd/model/protocols/runner_protocol.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// Runs jobs on other nodes, through the agents there. An agent has the last word on its devices: it
// gives back a job that it cannot start, and those devices then rest a while.
class RemoteRunner final : public Runner {
 public:
  struct Surroundings {
    std::function<void(NodeId, const AgentMessage&)> send;
    // It is told of each start, and says where the job's files go.
    std::function<BatchIdentity(const JobDescription&)> on_start;
    // False for a job that is to get its node's variables.
    std::function<bool(JobId)> has_own_submitter;
  };

  RemoteRunner(Scheduler& scheduler, EventSink& events, Surroundings around)
      : scheduler_(scheduler), events_(events), around_(std::move(around)) {}

  void add_node(NodeId id, const NodeOffer& offer, Time now);
  // Its jobs are lost, since nobody knows whether they still run.
  void remove_node(NodeId id, const std::string& why);
  void on_report(JobReport report, Time now);
  void on_status(NodeId node, NodeStatus status);
  void end_rests(Time now);

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void recover(AttemptId attempt, const Recover& order, JobDescription job) override;
  void stop(AttemptId attempt) override;
  void move(AttemptId attempt, const Move& order) override;

  // What the node has last told. It may tell of jobs that have ended since.
  [[nodiscard]] const NodeStatus& status_of(NodeId node) const { return statuses_.at(node); }

 private:
  struct Running {
    AttemptId attempt;
    Slot slot;
  };

  Scheduler& scheduler_;
  EventSink& events_;
  Surroundings around_;
  std::map<JobId, Running> running_;
  std::map<NodeId, NodeStatus> statuses_;
  std::map<std::pair<NodeId, DeviceIndex>, Time> resting_;
};

}  // namespace gpuherd
