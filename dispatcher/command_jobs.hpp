#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/dispatcher/core.hpp"
#include "gpuherd/dispatcher/history.hpp"
#include "gpuherd/dispatcher/keepers.hpp"
#include "gpuherd/dispatcher/scheduler/usage.hpp"

namespace gpuherd {

// Commands, from the decision to start one to its outcome.
class CommandJobs {
 public:
  CommandJobs(const Core& core, History& history);

  void start(const StartCommand& order);
  void stop(JobId job);
  // For the commands that an earlier dispatcher left running.
  void take_over(std::vector<Tenant> commands, bool rebooted);

  // A foreground job's standard input, output and error.
  void attach(JobId job, std::vector<Fd> streams) { streams_[job] = std::move(streams); }
  [[nodiscard]] bool is_attached(JobId job) const { return streams_.contains(job); }
  void forget(JobId job) { streams_.erase(job); }

  [[nodiscard]] const std::map<JobId, Tenant>& running() const { return running_; }
  // What keeps commands from starting for the moment; empty if nothing does.
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  void hand_over(Attempt attempt, RunCommand command);
  [[nodiscard]] RunCommand prepare(const StartCommand& order, const JobSpec& spec) const;
  void on_ended(Attempt attempt, const std::optional<CommandEnded>& outcome);
  void postpone(Attempt attempt, const std::string& problem);

  Core core_;
  History& history_;
  Keepers keepers_;
  std::map<JobId, Tenant> running_;
  std::unordered_map<JobId, std::vector<Fd>> streams_;
  std::string problem_;
  Timer problem_timer_;
};

}  // namespace gpuherd
