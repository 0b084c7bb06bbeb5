#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/cluster/batch_queue.hpp"
#include "gpuherd/cluster/world.hpp"

namespace gpuherd {

struct BatchOptions {
  std::string job_file;
  std::string record_folder;
  bool resume = false;
  std::function<void(const std::string&)> on_notice;
  std::function<void(const Tally&)> on_progress;
};

// Rank 0's second job: chooses the ranks that lead a node, and joins them to the batch's queue.
class Head {
 public:
  Head(World& world, const BatchOptions& options) : world_(world), options_(options) {}

  void on_offer(int rank, NodeOffer offer);
  void on_report(int rank, JobReport report);
  // Sends the jobs that can start, or Finish to all when there are no more.
  void advance();

  // Throws what kept the batch from starting.
  std::vector<ClusterOutcome> take_outcomes();

 private:
  void choose_leaders();
  void begin();

  World& world_;
  const BatchOptions& options_;
  std::map<int, NodeOffer> offers_;
  std::vector<int> leaders_;
  std::vector<NodeOffer> nodes_;
  std::unique_ptr<BatchQueue> queue_;
  std::string refusal_;
  bool finished_ = false;
};

}  // namespace gpuherd
