#pragma once

#include <functional>
#include <list>
#include <map>
#include <vector>

#include "gpuherd/dispatcher/queue/job_queue.hpp"
#include "gpuherd/dispatcher/server/sliced.hpp"
#include "gpuherd/dispatcher/store/ledger.hpp"

namespace gpuherd {

// Joins the queue to the store and the runners: events are applied, the changes are committed
// once, and only then is anything started.
class JobLoop final : public EventSink {
 public:
  struct Surroundings {
    std::function<Moment()> now;
    std::function<Runner&(NodeId, RunnerId)> runner;
    std::function<void(const JobChange&)> on_change;

    std::function<void()> before_deciding;
    std::function<bool()> after_deciding;  // true if there may be more to decide
                                           // Before an attempt's start is stored.
    std::function<void(AttemptId, JobDescription&)> on_placed;
    // True if that was only a part of its attempt, and another runner has taken note.
    std::function<bool(AttemptEnded&)> takes_part;
  };

  JobLoop(Store& store, Scheduler& scheduler, const QueuePolicy& policy);
  // Before the first event. Runners need the loop in order to be made.
  void connect(Surroundings surroundings) { around_ = std::move(surroundings); }

  void apply(Event event) { queue_.apply(std::move(event), around_.now()); }
  void report(RunnerEvent event) override;
  void when_stored(std::function<void()> action) override {
    once_stored_.push_back(std::move(action));
  }
  WorkId new_work_ids(std::uint64_t count) override {
    return {std::exchange(next_work_, next_work_ + count)};
  }

  // Carries out all that is due. Afterwards the store agrees with the queue, unless its disk is
  // full.
  void settle();
  // Has the ledger show what the events so far have changed.
  void take_changes();
  // Stores what the events so far have changed, and places nothing. Throws if it cannot.
  void store_changes();

  // Finished jobs. Returns the size of their logs.
  std::uint64_t remove(const std::vector<JobId>& jobs, Removal removal) {
    take_changes();
    commit();
    return ledger_.remove(jobs, removal);
  }
  // Returns those that were unfinished, once it is stored that they are to end.
  Sliced<JobRanges> cancel(JobRanges jobs, bool only_queued);
  // Returns those that it has changed, once that is stored.
  Sliced<JobRanges> set_held(JobRanges jobs, bool held);

  Sliced<JobRanges> suspend(JobRanges jobs);
  Sliced<JobRanges> finish(JobRanges jobs);
  // Waits for earlier requests on any of these jobs, so that none sees half of another. Later ones
  // wait for as long as the result is kept, and still has any of their jobs.
  Sliced<std::shared_ptr<JobRanges>> take_turn(JobRanges jobs);
  // The same without the wait, for jobs that earlier requests leave alone.
  std::shared_ptr<JobRanges> begin_turn(JobRanges jobs);

  void reserve(std::size_t more_jobs) { queue_.reserve(more_jobs); }
  Slices& slices() { return slices_; }
  // To be held from when the jobs that a request will wait for are looked up until it has done so.
  [[nodiscard]] std::shared_ptr<const void> keep_history() const { return history_keepers_; }
  // Whether a failure that left the history now might be missed by a job that waits for it.
  [[nodiscard]] bool needs_history() const {
    return history_keepers_.use_count() > 1 || queue_.dependencies().has_freed();
  }

  Scheduler& scheduler() { return scheduler_; }
  [[nodiscard]] const JobQueue& queue() const { return queue_; }
  [[nodiscard]] const Ledger& ledger() const { return ledger_; }

 private:
  bool commit();
  void put_off_starts();
  void describe_starts();
  JobDescription take_description(JobId job);
  void carry_out(JobEffect& effect);
  [[nodiscard]] JobDescription describe(JobId job) const;

  Store& store_;
  Scheduler& scheduler_;
  Ledger ledger_;
  JobQueue queue_;
  Surroundings around_;
  Effects effects_;
  std::vector<std::function<void()>> once_stored_;
  std::vector<JobEffect> effects_once_stored_;
  std::map<JobId, JobDescription> described_;  // of the starts among those

  std::list<std::weak_ptr<const JobRanges>> turns_;
  std::uint64_t next_work_ = 1;
  Slices slices_;
  std::shared_ptr<const void> history_keepers_ = std::make_shared<bool>();
};

}  // namespace gpuherd
