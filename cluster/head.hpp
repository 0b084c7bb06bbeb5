#pragma once

#include "gpuherd/cluster/batch_server.hpp"
#include "gpuherd/cluster/world.hpp"

namespace gpuherd {

// Rank 0's second job: it chooses the ranks whose agents are nodes, joins them to the batch's
// server, and does without those that fall silent.
class Head {
 public:
  // `folder` is where the server may keep its queue.
  Head(World& world, EventLoop& loop, StateFolder folder, const BatchOptions& options,
       const Submitter& submitter)
      : world_(world),
        loop_(loop),
        folder_(std::move(folder)),
        options_(options),
        submitter_(submitter) {}

  void on_offer(int rank, NodeOffer offer);
  void on_report(JobReport report);
  void on_offspring(const OffspringNews& news) { server_.value().on_offspring(news); }
  void on_status(int rank, NodeStatus status);
  // Sends the jobs that can start, or Finish to all when there are no more.
  void advance();
  // Closes the record, also for a batch that is cut short. Throws what kept the batch from
  // starting.
  void end();

 private:
  std::map<NodeId, NodeOffer> choose_nodes();
  void watch_nodes();

  World& world_;
  EventLoop& loop_;
  StateFolder folder_;
  const BatchOptions& options_;
  const Submitter& submitter_;
  std::map<int, NodeOffer> offers_;
  std::map<int, Time> heard_at_;  // of the ranks that are nodes
  std::optional<BatchServer> server_;
  std::string refusal_;
  Time next_look_{};
  Time next_progress_{};
  bool finished_ = false;
};

}  // namespace gpuherd
