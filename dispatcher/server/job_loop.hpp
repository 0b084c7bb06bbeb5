#pragma once

#include <functional>
#include <vector>

#include "gpuherd/dispatcher/executors/executor.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"
#include "gpuherd/dispatcher/store/ledger.hpp"

namespace gpuherd {

// Joins the queue to the store and the executors: events are applied, the changes are committed
// once, and only then is anything started.
class JobLoop final : public EventSink {
 public:
  struct Surroundings {
    std::function<Moment()> now;
    std::vector<Executor*> executors;  // by ExecutorId
    std::function<void(const WorkerEffect&)> workers;
    std::function<void(const JobChange&)> on_change;
    std::function<void()> before_deciding;
  };

  JobLoop(Store& store, std::vector<DeviceSpec> devices, SchedulerLimits limits, std::string boot);
  // Before the first event. Executors need the loop in order to be made.
  void connect(Surroundings surroundings) { around_ = std::move(surroundings); }

  void report(Event event) override { queue_.apply(std::move(event), around_.now()); }
  void when_stored(std::function<void()> action) override {
    once_stored_.push_back(std::move(action));
  }
  WorkId new_work_id() override { return ++last_work_; }

  // Carries out all that is due. Afterwards the store agrees with the queue, unless its disk is
  // full.
  void settle();
  // Has the ledger show what the events so far have changed.
  void take_changes();
  // Stores what the events so far have changed, and places nothing. Throws if it cannot.
  void store_changes();

  [[nodiscard]] const JobQueue& queue() const { return queue_; }
  [[nodiscard]] const Ledger& ledger() const { return ledger_; }

 private:
  bool commit();
  void carry_out(JobEffect& effect);
  [[nodiscard]] JobDescription describe(JobId job) const;

  Store& store_;
  Ledger ledger_;
  JobQueue queue_;
  Surroundings around_;
  Effects effects_;
  std::vector<std::function<void()>> once_stored_;
  WorkId last_work_;
};

}  // namespace gpuherd
