#pragma once

#include "gpuherd/dispatcher/queue/job_table.hpp"
#include "gpuherd/scheduler/scheduler.hpp"

namespace gpuherd {

// Running jobs that leave their GPUs, to come back or to start over. Each move is stored with its
// number before it is ordered, so that a new dispatcher can repeat the latest.
class Suspensions {
 public:
  Suspensions(JobTable& jobs, Scheduler& scheduler) : jobs_(jobs), scheduler_(scheduler) {}

  // It does nothing for a job that is leaving, away or ending.
  void suspend(QueuedJob& job);
  void handle(Moved& event);
  void on_hold_changed(QueuedJob& job);
  void come_back(QueuedJob& job, const Slot& slot);
  // After a restart.
  void repeat_latest_move(QueuedJob& job);

  // Stops the attempt, without cancelling its job.
  void evict(QueuedJob& job, Eviction why);
  // Whatever phase it is in, it no longer asks to come back.
  void begin_to_end(QueuedJob& job);

  // Empty unless the latest order to suspend that attempt has failed.
  [[nodiscard]] std::string why_not_suspended(const QueuedJob& job) const;
  void forget(const QueuedJob& job) { refusals_.erase(job.work); }

 private:
  void order_move(QueuedJob& job, bool is_to_leave);
  void set_pending(QueuedJob& job, bool is_pending);

  JobTable& jobs_;
  Scheduler& scheduler_;
  std::map<WorkId, std::string> refusals_;
};

}  // namespace gpuherd
