#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/cluster/batch_queue.hpp"
#include "gpuherd/cluster/world.hpp"

namespace gpuherd {

// Rank 0's second job: chooses the ranks that lead a node, and joins them to the batch's queue.
class Head {
 public:
  Head(World& world, const BatchOptions& options, const Submitter& submitter)
      : world_(world), options_(options), submitter_(submitter) {}

  void on_offer(int rank, NodeOffer offer);
  void on_report(int rank, JobReport report) {
    queue_->on_report(node_of(rank), std::move(report));
  }
  void on_status(int rank, NodeStatus status) {
    queue_->on_status(node_of(rank), std::move(status));
  }
  // Sends the jobs that can start, or Finish to all when there are no more.
  void advance();

  // Closes the record, also for a batch that is cut short. Throws what kept the batch from
  // starting.
  void end();

 private:
  void choose_leaders();
  void begin();
  [[nodiscard]] std::size_t node_of(int rank) const;

  World& world_;
  const BatchOptions& options_;
  const Submitter& submitter_;
  std::map<int, NodeOffer> offers_;
  std::vector<int> leaders_;
  std::vector<NodeOffer> nodes_;
  std::unique_ptr<BatchQueue> queue_;
  std::string refusal_;
  bool finished_ = false;
};

}  // namespace gpuherd
