#pragma once

#include "gpuherd/cluster/batch_admission.hpp"
#include "gpuherd/cluster/remote_runner.hpp"

namespace gpuherd {

// Rank 0's dispatcher. It is the same as any other, but all its nodes are remote, and its clients
// reach it through the record folder.
class BatchServer {
 public:
  using Send = std::function<void(NodeId, const AgentMessage&)>;

  // Throws, and leaves the record alone, for a job that no node could run.
  BatchServer(EventLoop& loop, const StateFolder& folder, const std::map<NodeId, NodeOffer>& nodes,
              const BatchOptions& options, Submitter submitter, Send send);

  RemoteRunner& nodes() { return nodes_; }
  // Serves requests, starts the jobs that can start, and records those that have ended.
  void advance();
  // Tells the record's readers that nothing more will happen.
  void end();

  [[nodiscard]] Tally tally() { return dispatcher_.store().groups().tally(); }
  void on_offspring(const OffspringNews& news) {
    recorder_.on_offspring(news.parent, news.is_done);
  }
  [[nodiscard]] bool is_done() { return dispatcher_.is_idle(); }
  // Why none of the jobs that are left will ever start. Empty if one may.
  [[nodiscard]] std::string why_stuck() const;

 private:
  Dispatcher::Surroundings surroundings();
  Reply answer(Request request);
  void prepare_edit(const JobRanges& jobs, JobEdit& edit);
  // Throws for a change that `--resume` would silently undo.
  void refuse_what_would_not_last(const JobRanges& jobs, const JobEdit& edit);
  [[nodiscard]] BatchPulse pulse() const;

  Setup setup_;
  BatchRecorder recorder_;
  Dispatcher dispatcher_;
  BatchAdmission admission_;
  RemoteRunner nodes_;
};

}  // namespace gpuherd
