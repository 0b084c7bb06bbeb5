#pragma once

#include "gpuherd/agent/process/suspender.hpp"
#include "gpuherd/agent/process/wardens.hpp"
#include "gpuherd/agent/python/warm_processes.hpp"

namespace gpuherd {

// Each keeps its grant alive.
using GrantHandles = std::map<GrantId, Fd>;

// Runs commands and calls, each under a keeper.
class ProcessRunner final : public Runner {
 public:
  // The client of a foreground job.
  struct Caller {
    std::vector<Fd> streams;  // standard input, output and error
    pid_t pid = 0;
    bool has_terminal = false;
    bool owns_pool = false;
  };

  ProcessRunner(const Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler,
                const GrantHandles& grants, Suspender::BytesOnGpu bytes_on_gpu);

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void recover(AttemptId attempt, const Recover& order, JobDescription job) override;
  void stop(AttemptId attempt) override;
  void move(AttemptId attempt, const Move& order) override;
  // A warm process is ended. A pool's process is left to its client, which sees it in its progress.
  void revoke(AllocationId allocation) override;

  // After the queue has rebooked the jobs that were adopted without some of their devices.
  void add_new_devices();

  Keepers& keepers() { return keepers_; }
  [[nodiscard]] const Keepers& keepers() const { return keepers_; }
  void attach(JobId job, Caller caller) { callers_[job] = std::move(caller); }
  // True if it was attached.
  bool detach(JobId job) { return callers_.erase(job) > 0; }

  [[nodiscard]] const std::map<JobId, RunningCommand>& running() const { return running_; }
  // Each has the last call that it ran.
  [[nodiscard]] const std::map<AllocationId, RunningCommand>& warm_processes() const {
    return warm_.all();
  }
  [[nodiscard]] std::vector<std::int32_t> pool_owners() const;
  // The keeper of a call, which may go on to other calls, or 0.
  [[nodiscard]] pid_t keeper_of(JobId job) const;
  // 0 if it runs none.
  [[nodiscard]] JobId job_of_keeper(pid_t keeper) const;

 private:
  // Returns the descriptors that go with the order.
  std::vector<int> connect_streams(RunCommand& command, const Start& order) const;
  [[nodiscard]] const RunningCommand* find(WorkId work) const;
  void on_ended(Attempt attempt, const std::optional<CommandEnded>& outcome);
  void on_vacated(AllocationId holder);
  void offer_mps();
  void hold_commands(const std::string& problem);

  const Setup& setup_;
  EventSink& events_;
  Scheduler& scheduler_;
  const GrantHandles& grants_;
  Keepers keepers_;
  Wardens wardens_;
  Suspender suspender_;
  WarmProcesses warm_;
  std::map<JobId, RunningCommand> running_;
  std::unordered_map<JobId, Caller> callers_;
  std::string logged_problem_;
  Timer hold_timer_;
};

}  // namespace gpuherd
