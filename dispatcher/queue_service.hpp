#pragma once

#include "gpuherd/dispatcher/admission.hpp"
#include "gpuherd/dispatcher/buffer_jobs.hpp"
#include "gpuherd/dispatcher/masks.hpp"
#include "gpuherd/dispatcher/reports.hpp"

namespace gpuherd {

// The dispatcher without its clients: puts the parts together, and carries out what the scheduler
// decides. Sessions call the parts directly.
struct QueueService {
  QueueService(const Site& site, EventLoop& loop, Ledger::StateListener on_state_changed);

  // Carries out all decisions that are due and commits. Afterwards the store agrees with the
  // scheduler, unless the disk is full.
  void settle();
  [[nodiscard]] bool has_jobs_under_way() const {
    return !commands.running().empty() || files.under_way() > 0 ||
           scheduler.kernels().has_tiles_out();
  }

  Store store;
  Ledger ledger;
  Scheduler scheduler;
  Core core;
  Workers workers;
  History history;
  FileJobs files;
  BufferJobs buffers;
  CommandJobs commands;
  GpuMonitor monitor;
  Pauses pauses;
  Masks masks;
  Admission admission;
  Reports reports;

 private:
  void carry_out(Decision& decision);
  void on_ended(JobEnded& ended);
  void set_alarm();

  Timer alarm_;
  std::optional<Time> alarm_at_;
  std::string logged_problem_;
};

}  // namespace gpuherd
