#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpuherd/agent/devices/usage.hpp"
#include "gpuherd/dispatcher/executors/failing_inits.hpp"
#include "gpuherd/dispatcher/executors/keepers.hpp"

namespace gpuherd {

// Each keeps its grant alive.
using GrantHandles = std::map<GrantId, Fd>;

// Commands and calls, each under a keeper.
class CommandExecutor final : public Executor {
 public:
  // The client of a foreground job.
  struct Caller {
    std::vector<Fd> streams;  // standard input, output and error
    pid_t pid = 0;
    bool has_terminal = false;
    bool owns_pool = false;
  };

  // What a command has on its GPU.
  using Scale = std::function<std::uint64_t(const RunningCommand&)>;

  CommandExecutor(const Setup& setup, EventLoop& loop, EventSink& events,
                  const GrantHandles& grants, Scale scale);

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void resume(AttemptId attempt, const Resume& order, JobDescription job) override;
  void abort(AttemptId attempt) override;
  void move(AttemptId attempt, const Move& order) override;
  // A command has no tiles.
  void close(AttemptId /*attempt*/, Close /*order*/) override {}

  Keepers& keepers() { return keepers_; }
  void attach(JobId job, Caller caller) { callers_[job] = std::move(caller); }
  // Whether it was attached.
  bool detach(JobId job) { return callers_.erase(job) > 0; }

  [[nodiscard]] const std::map<JobId, RunningCommand>& running() const { return running_; }
  [[nodiscard]] std::vector<std::int32_t> pool_owners() const;
  // Each with the last call that it ran.
  [[nodiscard]] const std::map<WorkId, RunningCommand>& warm_processes() const { return warm_; }

 private:
  [[nodiscard]] RunCommand prepare(Attempt attempt, const Start& order,
                                   const JobDescription& job) const;
  [[nodiscard]] Environment environment_for(const Start& order, const JobDescription& job) const;
  void on_vacated(WorkId holder);
  [[nodiscard]] std::vector<std::string> ids_of(const std::vector<DeviceIndex>& devices) const;
  void on_ended(Attempt attempt, const std::optional<CommandEnded>& outcome);
  void hold_commands(const std::string& problem);
  // Empty unless it is known beforehand.
  [[nodiscard]] std::string why_not_suspendable(const RunningCommand& command) const;
  [[nodiscard]] std::string why_host_is_short(const RunningCommand& command) const;

  const Setup& setup_;
  EventSink& events_;
  const GrantHandles& grants_;
  Scale scale_;
  std::map<JobId, std::uint64_t> bytes_leaving_;  // for the host's memory
  Keepers keepers_;
  std::map<JobId, RunningCommand> running_;
  std::map<WorkId, RunningCommand> warm_;
  std::unordered_map<JobId, Caller> callers_;
  FailingInits failing_inits_;
  std::string logged_problem_;
  Timer hold_timer_;
};

}  // namespace gpuherd
