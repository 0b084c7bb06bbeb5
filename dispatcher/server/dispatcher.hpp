#pragma once

#include "gpuherd/agent/node/agent.hpp"
#include "gpuherd/dispatcher/server/admission.hpp"
#include "gpuherd/dispatcher/server/code_recorder.hpp"
#include "gpuherd/dispatcher/server/end_hooks.hpp"
#include "gpuherd/dispatcher/server/history.hpp"
#include "gpuherd/dispatcher/server/job_edits.hpp"
#include "gpuherd/dispatcher/server/pinner.hpp"
#include "gpuherd/dispatcher/server/reports.hpp"

namespace gpuherd {

// The dispatcher without its connections: owns the parts, and does what clients ask. A request that
// is refused throws an Error.
class Dispatcher {
 public:
  // Only the first is needed. A batch gives the others.
  struct Surroundings {
    std::function<void(const JobChange&)> on_change;
    Callback on_new_devices;
    std::function<Runner&()> remote_runner;  // in place of that for hosts
    Reports::LogOf log_of;
    EndHooks::Places end_hooks;
  };

  Dispatcher(Setup& setup, EventLoop& loop, Surroundings surroundings);

  [[nodiscard]] const ProcessRunner& processes() { return agent_.processes(); }

  // Carries out all that is due. Requests that read or change jobs need that first.
  void settle();
  // One more slice of each request that is under way.
  void advance_requests();
  void on_client_heard() {
    if (has_requests_under_way()) heard_at_ = EventLoop::now();
  }
  // The upkeep of the store, after a turn. `awaited` gives the jobs that clients still need.
  void tidy_store(const std::function<JobRanges()>& awaited);
  // Lets nothing more start. With `cancel`, also ends what runs.
  void drain(bool cancel);
  void shut_down();

  [[nodiscard]] Welcome welcome() const;
  // `done` gets the work when it has ended, which most does at once.
  template <class Done>
  void run(Sliced<JobRanges> work, const Done& done) {
    jobs_.slices().run(std::move(work), done);
  }
  Sliced<JobRanges> submit(std::shared_ptr<Submit> request, VisibleDevices visible, Pins pins,
                           Admission::BeforeRelease before_release = {});
  // Gives the job if it is still to run in the foreground.
  Sliced<JobRanges> attach(JobId job, ProcessRunner::Caller caller, bool is_idle);
  [[nodiscard]] bool is_asked_to_leave(JobId job) const;
  void blame_devices(const BlameDevices& request);
  // Refused if the command could never run.
  [[nodiscard]] DeviceCount count_devices(JobSpec command, const VisibleDevices& visible) const;
  void cancel_if_attached(JobId job);
  Sliced<JobRanges> cancel(JobRanges jobs, bool only_queued) {
    return jobs_.cancel(std::move(jobs), only_queued);
  }
  Sliced<JobRanges> finish(JobRanges jobs);
  Sliced<JobRanges> retry(Retry request);
  Sliced<JobRanges> update(Update request);
  Sliced<JobRanges> set_held(JobRanges jobs, bool held);
  Sliced<JobRanges> suspend(JobRanges jobs);
  Sliced<JobRanges> clean(JobRanges jobs, std::function<JobRanges()> awaited);
  // What a bare wait of that client is for. `caller` is the job that the client is a part of, or 0.
  Sliced<JobRanges> awaitable(std::uint64_t client, JobId caller);
  // See GetOffspring.
  Sliced<JobRanges> offspring(JobId parent);
  // See NoteReported.
  Sliced<JobRanges> note_reported(JobRanges jobs, bool and_removed);
  JobLookup& lookup() { return admission_.lookup(); }
  // In order, and without jobs that are still being stored.
  [[nodiscard]] JobRanges tidy(JobRanges jobs) const;
  void set_paused(const SetPaused& request) { pauses_.change(request); }
  void on_client_left() { history_.on_client_left(); }

  // Refused if the outcome of some of them is no longer known.
  Tally tally_to_wait_for(const JobRanges& jobs);
  // For a client inside a job. Refused if that wait could never end.
  void note_wait(WaitChanged wait);

  [[nodiscard]] bool has_requests_under_way() { return !jobs_.slices().is_idle(); }
  [[nodiscard]] bool is_idle() {
    return queue().unfinished_jobs() == 0 && jobs_.ledger().is_clean() &&
           !has_requests_under_way() && end_hooks_.is_idle() && hosts_.is_idle();
  }
  [[nodiscard]] bool has_end_hooks() const { return !end_hooks_.is_idle(); }
  // True if nothing runs that would end by itself.
  [[nodiscard]] bool is_drained() const {
    return queue().is_drained() && agent_.kernels().tiles().are_workers_idle();
  }

  Pinner& pinner() { return pinner_; }
  Hosts& hosts() { return hosts_; }
  JobLoop& jobs() { return jobs_; }
  Store& store() { return store_; }
  [[nodiscard]] const JobQueue& queue() const { return jobs_.queue(); }
  [[nodiscard]] const Reports& reports() const { return reports_; }
  [[nodiscard]] TileHistory recent_tiles() const { return agent_.kernels().workers().history(); }
  void when_measured(Callback callback) { agent_.monitor().when_fresh(std::move(callback)); }
  Masks& masks() { return agent_.masks(); }
  SecondLook& second_look() { return agent_.second_look(); }
  BufferJobs& buffers() { return agent_.kernels().buffers(); }

 private:
  // Adds the finished jobs that a sweep's terms or an `on_end` still go by.
  JobRanges with_needed(JobRanges jobs);
  void refuse_if_store_is_full() const;
  [[nodiscard]] bool has_hosts() const { return scheduler_.nodes().size() > 1; }

  void on_new_devices();
  void set_alarm();
  void prune_code();
  void sweep_copies();

  const Setup& setup_;
  EventLoop& loop_;
  Store store_;
  Scheduler scheduler_;
  JobLoop jobs_;
  Agent agent_;
  Hosts hosts_;
  Projects projects_{setup_, loop_};
  Pinner pinner_{setup_, loop_, store_, projects_};
  CodeRecorder local_recorder_;
  CodeRecorder remote_recorder_;
  History history_{setup_, store_, jobs_};
  Pauses pauses_{setup_, store_, scheduler_};
  TermsBuilder terms_{setup_, store_, jobs_, agent_.kernels().tiles()};
  Admission admission_{store_, jobs_, terms_};
  JobEdits edits_{store_, jobs_, terms_, admission_};
  Reports reports_;
  EndHooks end_hooks_;

  Timer alarm_{loop_};
  Timer sweep_timer_{loop_};
  std::uint64_t pruned_at_ = UINT64_MAX;  // the store's revision
  std::optional<Time> alarm_at_;
  Time heard_at_{};
  Time rest_until_{};
  std::string logged_problem_;
};

}  // namespace gpuherd
