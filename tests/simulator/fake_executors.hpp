// Executors that keep the real ones' promises, and act on a simulated World.
#pragma once

#include <array>
#include <list>

#include "simulator/world.hpp"

namespace gpuherd::simulation {

// What is on its way to the dispatcher. It arrives in any order, and is lost in a crash.
using Mailbox = std::list<std::function<void()>>;

class FakeWorkers {
 public:
  FakeWorkers(World& world, EventSink& events, Mailbox& mail)
      : world_(world), events_(events), mail_(mail) {}

  void carry_out(const WorkerEffect& effect);
  void finish_tile(DeviceIndex device);
  void crash(DeviceIndex device);
  [[nodiscard]] bool is_busy(DeviceIndex device) const { return !tiles_.at(device).empty(); }
  // From the first on, without a gap.
  [[nodiscard]] std::uint64_t rows_done(WorkId job);
  void forget(WorkId job) { done_.erase(job); }

 private:
  void lose(DeviceIndex device, WorkerExit::Cause cause);

  World& world_;
  EventSink& events_;
  Mailbox& mail_;
  std::array<std::deque<SendTile>, kCards> tiles_;
  std::array<bool, kCards> is_up_{};
  std::map<WorkId, std::multimap<std::uint64_t, std::uint64_t>> done_;
};

class FakeCommands final : public Executor {
 public:
  FakeCommands(World& world, EventSink& events, Mailbox& mail, const FakeWorkers& workers)
      : world_(world), events_(events), mail_(mail), workers_(workers) {}

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void resume(AttemptId attempt, const Resume& order, JobDescription job) override;
  void abort(AttemptId attempt) override;
  void close(AttemptId /*attempt*/, Close /*order*/) override {}

  void end_any_process();

 private:
  void tell(JobId job, JobState outcome);

  World& world_;
  EventSink& events_;
  Mailbox& mail_;
  const FakeWorkers& workers_;
  std::map<JobId, AttemptId> running_;
};

class FakeFiles final : public Executor {
 public:
  FakeFiles(World& world, EventSink& events, Mailbox& mail, FakeWorkers& workers)
      : world_(world), events_(events), mail_(mail), workers_(workers) {}

  void start(AttemptId attempt, const Start& order, JobDescription job) override;
  void resume(AttemptId attempt, const Resume& order, JobDescription job) override;
  void abort(AttemptId /*attempt*/) override {}
  void close(AttemptId attempt, Close order) override;

 private:
  World& world_;
  EventSink& events_;
  Mailbox& mail_;
  FakeWorkers& workers_;
  std::map<WorkId, std::uint32_t> started_;
};

}  // namespace gpuherd::simulation
