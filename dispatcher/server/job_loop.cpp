#include "gpuherd/dispatcher/server/job_loop.hpp"

#include <ranges>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/overloaded.hpp"
#include "gpuherd/dispatcher/queue/job_set.hpp"

namespace gpuherd {

JobLoop::JobLoop(Store& store, Scheduler& scheduler, const QueuePolicy& policy)
    : store_(store),
      scheduler_(scheduler),
      ledger_(store),
      queue_(scheduler, policy),
      slices_(policy.slice) {}

void JobLoop::report(RunnerEvent event) {
  auto* ended = std::get_if<AttemptEnded>(&event);
  if (ended != nullptr && around_.takes_part && around_.takes_part(*ended)) return;
  std::visit([this](auto& held) { this->apply(std::move(held)); }, event);
}

void JobLoop::settle() {
  // An effect can lead to an event at once, and so can what waited for the commit.
  while (true) {
    around_.before_deciding();
    queue_.decide(around_.now(), effects_);
    describe_starts();

    take_changes();
    std::ranges::move(effects_.once_stored, std::back_inserter(effects_once_stored_));
    for (JobEffect& effect : effects_.at_once) carry_out(effect);

    if (around_.after_deciding() || !effects_.empty()) continue;
    if (ledger_.is_clean() && once_stored_.empty() && effects_once_stored_.empty()) return;
    if (!commit()) return put_off_starts();
    for (JobEffect& effect : std::exchange(effects_once_stored_, {})) {
      if (queue_.jobs().is_current(effect.attempt)) carry_out(effect);
    }
    described_.clear();
    for (const auto& action : std::exchange(once_stored_, {})) action();
  }
}

void JobLoop::describe_starts() {
  for (const JobEffect& effect : effects_.once_stored) {
    if (!around_.on_placed || !std::holds_alternative<Start>(effect.order)) continue;
    try {
      JobDescription job = describe(effect.job);
      around_.on_placed(effect.attempt, job);
      described_[effect.job] = std::move(job);
    } catch (const Error&) {
      described_.erase(effect.job);  // Its start fails with the reason.
    }
  }
}

JobDescription JobLoop::take_description(JobId job) {
  auto described = described_.extract(job);
  return described ? std::move(described.mapped()) : describe(job);
}

void JobLoop::put_off_starts() {
  described_.clear();
  std::erase_if(effects_once_stored_, [this](const JobEffect& effect) {
    // It would hold its devices meanwhile, and seem to run.
    if (std::holds_alternative<Start>(effect.order))
      report(AttemptEnded{effect.attempt, JobState::queued});
    return !queue_.jobs().is_current(effect.attempt);
  });
  take_changes();
}

void JobLoop::take_changes() {
  for (JobChange& change : queue_.take_changes()) {
    around_.on_change(change);
    ledger_.add(std::move(change));
  }
}

bool JobLoop::commit() {
  const bool stored = ledger_.commit();
  scheduler_.set_hold(ledger_.problem());
  return stored;
}

void JobLoop::store_changes() {
  take_changes();
  if (!commit()) throw Error(ledger_.problem());
}

std::shared_ptr<JobRanges> JobLoop::begin_turn(JobRanges jobs) {
  auto turn = std::make_shared<JobRanges>(std::move(jobs));
  std::erase_if(turns_, [](const auto& other) { return other.expired(); });
  turns_.push_back(turn);
  return turn;
}

Sliced<std::shared_ptr<JobRanges>> JobLoop::take_turn(JobRanges jobs) {
  const std::list<std::weak_ptr<const JobRanges>> earlier = turns_;
  const auto turn = begin_turn(std::move(jobs));
  for (const auto& other : earlier) {
    while (!other.expired() && without(*turn, *other.lock()) != *turn)
      co_await std::suspend_always();
  }
  co_return turn;
}

Sliced<JobRanges> JobLoop::cancel(JobRanges jobs, bool only_queued) {
  const auto turn = co_await take_turn(jobs);
  const JobRanges unfinished = store_.visible(queue_.unfinished_within(jobs));
  JobSet begun;
  // From the last, so that those that wait for earlier ones are cancelled and not skipped.
  for (const JobRange& range : std::views::reverse(unfinished)) {
    for (JobId job = range.last; job >= range.first; --job.value) {
      co_await slices_.step();
      if (only_queued && !queue_.is_waiting(job)) {
        begun.insert(job);
      } else {
        apply(Cancelled{job});
      }
    }
  }
  take_changes();
  if (!commit()) {
    fail("{}; the jobs are being cancelled, but until that can be stored a restart would undo it",
         ledger_.problem());
  }
  co_return without(unfinished, begun.within(unfinished));
}

Sliced<JobRanges> JobLoop::set_held(JobRanges jobs, bool held) {
  const auto turn = co_await take_turn(jobs);
  const JobRanges unfinished = store_.visible(queue_.unfinished_within(jobs));
  JobSet changed;
  for (const JobRange& range : unfinished) {
    for (JobId job = range.first; job <= range.last; ++job) {
      co_await slices_.step();
      if ((held && !queue_.is_waiting(job)) || queue_.is_held(job) == held) continue;
      apply(HeldByUser{job, held});
      changed.insert(job);
    }
  }
  store_changes();
  co_return changed.within({kAllJobs});
}

Sliced<JobRanges> JobLoop::suspend(JobRanges jobs) {
  const auto turn = co_await take_turn(jobs);
  JobSet changed;
  for (const JobId job : queue_.jobs().running()) {
    if (!any_contains(jobs, job) || !queue_.can_be_suspended(job)) continue;
    apply(SuspendedByUser{job});
    changed.insert(job);
  }
  store_changes();
  co_return changed.within({kAllJobs});
}

Sliced<JobRanges> JobLoop::finish(JobRanges jobs) {
  const auto turn = co_await take_turn(jobs);
  JobSet changed;
  std::vector<JobId> finishing;
  for (const JobId job : queue_.jobs().running()) {
    if (!any_contains(jobs, job) || !queue_.can_be_suspended(job)) continue;
    const JobSpec spec = store_.spec(job);
    const auto* work = std::get_if<CommandWork>(&spec.work);
    if (work == nullptr || work->gives_way) continue;
    // It might be given up first, and its files with it.
    if (queue_.is_out_of_reach(*queue_.jobs().find(job)))
      fail("the host of job {} cannot be reached; try again when it is back", job.value);
    finishing.push_back(job);
  }
  for (const JobId job : finishing) {
    apply(FinishedByUser{job});
    changed.insert(job);
  }
  store_changes();
  co_return changed.within({kAllJobs});
}

JobDescription JobLoop::describe(JobId job) const {
  const std::shared_ptr<const SubmissionRecord> origin = store_.submission_of(job);
  JobDescription description{job, with_pins(store_.spec(job), origin->pins), origin,
                             store_.groups().of(job).name};
  if (const QueuedJob* queued = queue_.jobs().find(job)) {
    const Moment& now = queue_.jobs().now();
    description.submitted_at =
        now.microseconds -
        std::chrono::duration_cast<std::chrono::microseconds>(now.steady - queued->admitted_at)
            .count();
  }
  if (const auto* work = std::get_if<KernelWork>(&description.spec.work)) {
    for (const std::string& id : work->kernels())
      description.kernels[id] = std::make_shared<KernelSource>(store_.kernel(id));
  }
  return description;
}

void JobLoop::carry_out(JobEffect& effect) {
  Runner& runner = around_.runner(effect.node, effect.runner);
  try {
    std::visit(Overloaded{
                   [&](const Start& order) {
                     runner.start(effect.attempt, order, take_description(effect.job));
                   },
                   [&](const Recover& order) {
                     runner.recover(effect.attempt, order, describe(effect.job));
                   },
                   [&](const StopAttempt& /*order*/) { runner.stop(effect.attempt); },
                   [&](const Move& order) { runner.move(effect.attempt, order); },
                   [&](const Revoke& order) { runner.revoke(order.id); },
               },
               effect.order);
  } catch (const Error& error) {
    // Only of an attempt that never began is it known what it has done.
    const bool began = !std::holds_alternative<Start>(effect.order);
    report(AttemptEnded{effect.attempt, began ? JobState::lost : JobState::failed, error.what()});
  }
}

}  // namespace gpuherd
