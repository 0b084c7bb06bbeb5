// Runners that keep the real ones' promises, and act on a simulated World.
#pragma once

#include <array>
#include <list>

#include "gpuherd/agent/kernel/tiles/tile_scheduler.hpp"
#include "simulator/fake_lab.hpp"

namespace gpuherd::simulation {

// What is on its way to the dispatcher. It arrives in any order, and is lost in a crash.
using Mailbox = std::list<std::function<void()>>;

// What the fakes of one dispatcher share.
struct FakeAgent {
  World& world;
  EventSink& events;
  Scheduler& scheduler;
  const FakeLab& lab;
  Mailbox mail;
};

// The workers and the files of kernel jobs, under the real tile scheduler.
class FakeKernels final : public Runner {
 public:
  FakeKernels(FakeAgent& agent, TileScheduler& tiles) : agent_(agent), tiles_(tiles) {}

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void recover(AttemptId attempt, const Recover& order, JobDescription job) override;
  void stop(AttemptId attempt) override;

  // False if there were none.
  bool carry_out_orders();
  void finish_tile(DeviceIndex device);
  void crash_worker(DeviceIndex device);
  [[nodiscard]] bool is_busy(DeviceIndex device) const { return !sent_.at(device).empty(); }

 private:
  struct Job {
    AttemptId attempt;
    std::multimap<std::uint64_t, std::uint64_t> tiles_done;
  };

  void send(const SendTile& tile);
  void close(const CloseKernelJob& order);
  void lose_worker(DeviceIndex device, WorkerExit::Cause cause);
  void end(AttemptId attempt, JobState outcome, const std::string& reason = "");

  FakeAgent& agent_;
  TileScheduler& tiles_;
  std::array<std::deque<SendTile>, kCards> sent_;
  std::array<bool, kCards> is_up_{};
  std::map<WorkId, Job> jobs_;
};

// Commands and calls.
class FakeProcesses final : public Runner {
 public:
  FakeProcesses(FakeAgent& agent, const FakeKernels& kernels)
      : agent_(agent), world_(agent.world), kernels_(kernels) {}

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void recover(AttemptId attempt, const Recover& order, JobDescription job) override;
  void stop(AttemptId attempt) override;
  void move(AttemptId attempt, const Move& order) override;
  void revoke(AllocationId allocation) override;

  void end_any_process();

 private:
  // Null if it has ended, or never began.
  Process* process_of(AttemptId attempt);
  void leave_cards(AttemptId attempt, std::uint32_t move);
  void tell(JobId job, JobState outcome, AllocationId warm = {});

  FakeAgent& agent_;
  World& world_;
  const FakeKernels& kernels_;
  std::map<JobId, AttemptId> running_;
};

}  // namespace gpuherd::simulation
