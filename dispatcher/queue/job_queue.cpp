#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

void JobQueue::apply(Event event, Moment now) {
  jobs_.set_clock(now);
  std::visit(
      [this](auto& held) {
        if constexpr (requires { this->handle(held); }) {
          this->handle(held);
        } else if constexpr (requires { waiting_.handle(held); }) {
          waiting_.handle(held);
        } else if constexpr (requires { attempts_.handle(held); }) {
          attempts_.handle(held);
        } else if constexpr (requires { claims_.handle(held); }) {
          claims_.handle(held);
        } else if constexpr (requires { suspensions_.handle(held); }) {
          suspensions_.handle(held);
        } else {
          nested_waits_.handle(held);
        }
      },
      event);
}

void JobQueue::decide(Moment now, Effects& effects) {
  jobs_.set_clock(now);
  attempts_.follow_rulings();
  do {
    waiting_.advance();
    // Nothing starts that is about to be cancelled.
    if (waiting_.sweeps().has_doomed()) break;
    scheduler_.decide(now.steady, decisions_);
    for (Decision& decision : decisions_)
      std::visit([this](auto& made) { attempts_.follow(made); }, decision);
  } while (attempts_.follow_rulings());
  effects.at_once.clear();
  effects.once_stored.clear();

  std::swap(effects, jobs_.effects());
}

std::optional<Time> JobQueue::next_deadline() const {
  const Time next =
      std::min(waiting_.next_deadline(), scheduler_.next_deadline().value_or(Time::max()));
  return next != Time::max() ? std::optional(next) : std::nullopt;
}

void JobQueue::handle(Admitted& event) {
  if (is_unfinished(event.job)) return;
  highest_priority_ =
      std::max(unfinished_jobs() == 0 ? 0 : highest_priority_, event.terms.priority);
  QueuedJob& job = jobs_.add({.work = event.work,
                              .id = event.job,
                              .terms = std::move(event.terms),
                              .status = std::move(event.status),
                              .admitted_at = jobs_.now().steady});
  if (event.attempt) {
    Claims::restore(job, *event.attempt);
    job.has_started_over = event.attempt->eviction == Eviction::preempted;
  }
  waiting_.admit(job, std::move(event.unplaceable));
  if (!job.has_started()) return;
  job.attempt = std::move(event.attempt);
  attempts_.recover(job);
}

void JobQueue::handle(Updated& event) {
  if (!is_waiting(event.job)) return;
  highest_priority_ = std::max(highest_priority_, event.terms.priority);
  waiting_.update(*jobs_.find(event.job), event);
}

void JobQueue::handle(const HeldByUser& event) {
  QueuedJob* job = jobs_.find(event.job);
  if (job == nullptr || job->status.held == event.held || (event.held && job->has_started()))
    return;
  job->status.held = event.held;
  jobs_.note(*job);
  if (job->has_started()) {
    suspensions_.on_hold_changed(*job);
  } else {
    waiting_.on_hold_changed(*job);
  }
}

void JobQueue::handle(const SuspendedByUser& event) {
  if (!can_be_suspended(event.job)) return;
  QueuedJob& job = *jobs_.find(event.job);
  job.status.held = true;
  jobs_.note(job);
  suspensions_.suspend(job);
  suspensions_.on_hold_changed(job);
}

void JobQueue::handle(const FinishedByUser& event) {
  if (can_be_suspended(event.job)) suspensions_.evict(*jobs_.find(event.job), Eviction::finished);
}

void JobQueue::handle(Cancelled& event) {
  QueuedJob* job = jobs_.find(event.job);
  if (job == nullptr || job->status.cancelled) return;
  if (job->has_started()) {
    attempts_.cancel(*job, std::move(event.reason));
  } else {
    waiting_.cancel(*job, std::move(event.reason));
  }
}

JobRanges JobQueue::cancelled_within(const JobRanges& jobs) const {
  std::vector<JobId> cancelled;
  std::ranges::copy_if(jobs_.running(), std::back_inserter(cancelled), [&](JobId job) {
    const QueuedJob& found = *jobs_.find(job);
    return (found.status.cancelled || found.attempt->eviction == Eviction::finished) &&
           any_contains(jobs, job) && !is_out_of_reach(found);
  });
  return to_ranges(cancelled);
}

bool JobQueue::can_be_suspended(JobId job) const {
  const QueuedJob* found = jobs_.find(job);
  return found != nullptr && scheduler_.find(found->work) != nullptr && !found->is<phase::Ending>();
}

bool JobQueue::is_drained() const {
  return std::ranges::all_of(jobs_.running(), [&](JobId job) {
    return jobs_.find(job)->is<phase::Suspended>() || is_out_of_reach(*jobs_.find(job));
  });
}

bool JobQueue::is_out_of_reach(const QueuedJob& job) const {
  return std::ranges::any_of(scheduler_.nodes_of(job.work), [&](NodeId node) {
    return scheduler_.node(node).access().is_unreachable;
  });
}

}  // namespace gpuherd
