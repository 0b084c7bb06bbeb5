#pragma once

#include <deque>
#include <list>

#include "gpuherd/model/jobs/end_hook.hpp"

namespace gpuherd {

// Runs the `on_end` commands of a batch, on rank 0.
class BatchHooks {
 public:
  struct Warning {
    JobId job;
    std::string text;
  };

  explicit BatchHooks(Submitter submitter) : submitter_(std::move(submitter)) {}

  void add(EndHookCall call) { due_.push_back(std::move(call)); }
  // Starts those that there is room for. Returns what has gone wrong with any since the last call.
  std::vector<Warning> advance();
  [[nodiscard]] bool is_idle() const { return due_.empty() && running_.empty(); }

 private:
  Submitter submitter_;
  std::deque<EndHookCall> due_;
  std::list<std::pair<EndHookCall, Process>> running_;
};

}  // namespace gpuherd
