#pragma once

#include <list>

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/dispatcher/server/reports.hpp"
#include "gpuherd/model/jobs/end_hook.hpp"

namespace gpuherd {

// Runs the `on_end` commands that the store has as due. Each starts once, whatever becomes of the
// dispatcher, and no job waits for one.
class EndHooks {
 public:
  struct Places {
    // The two files of the hook that follows the job, or the sweep that ends with it.
    std::function<std::string(JobId)> log_of;
    std::function<std::string(JobId, bool of_sweep)> lasting_marker_of;  // or empty
    std::function<void(JobId)> on_warning;                               // or empty
  };

  EndHooks(const Setup& setup, EventLoop& loop, Store& store, const Reports& reports,
           Places places);

  void on_change(const JobChange& change);
  // Right after a commit.
  void start_due();
  [[nodiscard]] bool is_idle() const { return !may_have_due_ && running_.empty(); }
  // Adds the jobs that hooks may still ask about.
  [[nodiscard]] JobRanges with_needed(JobRanges jobs) const;

 private:
  struct Running {
    Running(EventLoop& loop, Process started)
        : process(std::move(started)), watch(loop, process.fd()) {}
    Process process;
    Watch watch;
  };

  void note_needed(JobRange jobs);
  [[nodiscard]] EndHookCall call_for(const Store::DueHook& due) const;
  // False if it has to wait for the machine.
  bool start(const Store::DueHook& due);
  void end(const Store::DueHook& due, const EndHookCall& call, const std::string& warning);

  const Setup& setup_;
  EventLoop& loop_;
  Store& store_;
  const Reports& reports_;
  Places places_;
  std::list<Running> running_;
  Timer retry_timer_{loop_};
  std::uint64_t last_started_ = 0;
  bool may_have_due_ = true;
  std::optional<JobRange> needed_;
};

}  // namespace gpuherd
