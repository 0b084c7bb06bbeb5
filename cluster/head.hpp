#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpuherd/cluster/journal.hpp"
#include "gpuherd/cluster/world.hpp"

namespace gpuherd {

struct BatchOptions {
  std::string job_file;
  std::string record_folder;
  bool resume = false;
  std::function<void(const std::string&)> on_notice;
  std::function<void(const Tally&)> on_progress;
};

// Rank 0's second job: hands out the batch, and records what comes back.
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
  void assign(const Coordinator::Start& start, const KernelSource* kernel, const std::string& log);

  World& world_;
  const BatchOptions& options_;
  std::map<int, NodeOffer> offers_;
  std::vector<int> leaders_;
  std::vector<NodeOffer> nodes_;
  std::string run_name_;

  Submission submission_;
  std::optional<Coordinator> coordinator_;
  std::optional<Journal> journal_;
  std::string refusal_;
  bool finished_ = false;
};

}  // namespace gpuherd
