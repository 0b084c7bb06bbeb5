#include "gpuherd/dispatcher/queue/waiting_jobs.hpp"

#include <ranges>

#include <fmt/core.h>

namespace gpuherd {
namespace {

// How long a foreground job waits for its client to come back.
constexpr Seconds kAttachPatience{30};
constexpr std::size_t kCostOfSkipping = 32;
constexpr std::size_t kLooksPerJobOfSlice = 32;

}  // namespace

void WaitingJobs::admit(QueuedJob& job, std::string unplaceable) {
  dependencies_.add(job.id);
  if (!unplaceable.empty()) unplaceable_[job.id] = std::move(unplaceable);
  JobStatus& status = job.status;
  job.awaits_client = status.foreground && !is_finished(status.state);
  if (job.has_started()) {
    path_turns_.grant(job.rank_for_paths(), job.terms.paths);
  } else if (is_finished(status.state)) {
    status = {.state = status.state,
              .attempts = status.attempts,
              .last_attempt = status.attempts + job.terms.retries + 1,
              .log_bytes = status.log_bytes};
    jobs_.move_to(job, JobState::queued);
  } else if (job.awaits_client) {
    make_ready(job);
  }
}

void WaitingJobs::handle(const Released& event) {
  QueuedJob* job = jobs_.find(event.job);
  if (job == nullptr) return;
  job->awaits_client = false;
  if (!job->is<phase::Admitting>() || unplaceable_.contains(job->id)) return;
  attach_by_.erase(job->work);
  if (event.failed != JobId{}) return skip(*job, event.failed);
  if (!event.doom.empty()) return finish(*job, JobState::skipped, event.doom);
  auto& gates = job->phase.emplace<phase::Blocked>().gates;
  for (const Awaited& awaited : std::views::reverse(event.after)) {
    if (auto gate = dependencies_.wait(job->work, awaited)) gates.push_back(std::move(gate));
  }
  // Whoever submits a job after another has ended may count on what that has written.
  job->fresh_since =
      job->terms.request.reuse_key == ends_.reuse_key ? ends_.last_of_another : ends_.last;
  if (!event.after.empty() || job->status.attempts > 0) job->fresh_since = jobs_.now().steady;
  if (gates.empty()) make_ready(*job);
}

void WaitingJobs::handle(const SweepChanged& event) {
  for (QueuedJob* job : sweeps_.change(event)) leave_scheduler(*job, phase::Throttled{});
  fill_sweep_of(event.jobs.last);
}

void WaitingJobs::handle(OutcomeInherited& event) {
  QueuedJob* job = jobs_.find(event.job);
  if (job == nullptr || !job->is<phase::Admitting>()) return;
  const AttemptRecord outcome = *event.attempt;
  if (outcome.number > 0) {
    job->status.attempts = outcome.number;
    job->attempt = std::move(event.attempt);
    jobs_.move_to(*job, JobState::running);
  }
  finish(*job, outcome.state, outcome.reason);
}

void WaitingJobs::update(QueuedJob& job, Updated& event) {
  withdraw(job);
  unplaceable_.erase(job.id);
  // A claim that has been doubled stays so.
  if (job.terms.request.learns_memory && event.terms.request.learns_memory)
    event.terms.request.memory = job.terms.request.memory;
  job.terms = std::move(event.terms);
  job.isolate(job.isolation);
  if (!event.renews_retries) return;
  job.is_witness = false;
  job.status.last_attempt = job.status.attempts + job.terms.retries + 1;
  jobs_.note(job);
}

void WaitingJobs::on_hold_changed(QueuedJob& job) {
  if (job.is<phase::Admitting, phase::Blocked>()) return;
  withdraw(job);
  make_ready(job);
}

void WaitingJobs::reconsider(QueuedJob& job, ResourceRequest request) {
  if (job.has_started()) return;
  const bool was_ready = job.is<phase::InDoubt, phase::Pending>();
  if (was_ready) leave_scheduler(job, phase::Admitting{});
  job.terms.request = std::move(request);
  if (was_ready) make_ready(job);
}

void WaitingJobs::cancel(QueuedJob& job, std::string reason) {
  job.status.cancelled = true;
  withdraw(job);
  finish(job, JobState::cancelled, std::move(reason));
}

void WaitingJobs::make_ready(QueuedJob& job) {
  job.phase = phase::Admitting{};
  if (unplaceable_.contains(job.id)) return;
  const bool has_no_attempt_left = job.status.attempts >= job.status.last_attempt;
  if (has_no_attempt_left && !scheduler_.health().is_in_doubt(job.work)) {
    finish(job, JobState::failed, job.status.reason);
  } else if (has_no_attempt_left) {
    job.phase = phase::InDoubt{};
    sweeps_.remove(job);
    fill_sweep_of(job.id);
  } else if (job.awaits_client) {
    attach_by_[job.work] = jobs_.now().steady + kAttachPatience;
  } else if (job.status.held) {
    job.phase = phase::Held{};
    path_turns_.remove(job.rank_for_paths());
  } else if (!path_turns_.ask(job.rank_for_paths(), job.terms.paths)) {
    job.phase = phase::AwaitingPath{};
  } else {
    QueuedJob* throttled = sweeps_.let_through(job);
    if (throttled != nullptr) leave_scheduler(*throttled, phase::Throttled{});
    if (throttled == &job) return;
    job.phase = phase::Pending{};
    scheduler_.submit(job.work, job.rank(), job.terms.request);
  }
}

void WaitingJobs::leave_scheduler(QueuedJob& job, Phase next) {
  if (job.is<phase::Pending>()) scheduler_.withdraw(job.work, job.rank(), job.terms.request);
  job.phase = std::move(next);
}

void WaitingJobs::withdraw(QueuedJob& job) {
  leave_scheduler(job, phase::Admitting{});
  sweeps_.remove(job);
  fill_sweep_of(job.id);
  path_turns_.remove(job.rank_for_paths());
}

void WaitingJobs::fill_sweep_of(JobId job) {
  while (QueuedJob* next = sweeps_.take_unthrottled(job)) make_ready(*next);
}

void WaitingJobs::skip(QueuedJob& job, JobId failed) {
  job.status.skipped_for = failed;
  finish(job, JobState::skipped, fmt::format("job {} did not succeed", failed.value));
}

void WaitingJobs::finish(QueuedJob& job, JobState state, std::string reason,
                         std::int64_t log_growth) {
  const Moment& now = jobs_.now();
  if (job.attempt && state != JobState::cancelled) {
    job.status.finished_at = job.attempt->finished_at;
  } else if (state != JobState::failed) {
    job.status.finished_at = now.microseconds;
  }
  job.status.reason = std::move(reason);
  job.status.held = false;
  if (ends_.reuse_key != job.terms.request.reuse_key) ends_.last_of_another = ends_.last;
  ends_.reuse_key = job.terms.request.reuse_key;
  ends_.last = now.steady;

  const JobId id = job.id;
  dependencies_.on_ended(id, state == JobState::succeeded);
  scheduler_.health().forget(job.work);
  sweeps_.remove(job);
  path_turns_.remove(job.rank_for_paths());
  unplaceable_.erase(id);
  attach_by_.erase(job.work);
  JobChange& change = jobs_.move_to(job, state);
  change.log_growth = log_growth;
  change.calls_own_hook = job.terms.has_on_end;
  jobs_.remove(job);
  change.ended_sweep = sweeps_.note_end(id, state);
  fill_sweep_of(id);
}

void WaitingJobs::advance() {
  while (!attach_by_.empty() && attach_by_.begin()->second <= jobs_.now().steady)
    cancel(*jobs_.find(attach_by_.begin()->first), "");
  for (std::size_t done = 0; done < slice_; ++done) {
    std::optional<SweepLimits::Doomed> doomed = sweeps_.take_doomed();
    if (!doomed) break;
    QueuedJob& job = *jobs_.find(doomed->job);
    if (!job.has_started() && !job.is<phase::InDoubt>()) cancel(job, std::move(doomed->reason));
  }
  wake_blocked();
  hand_out_paths();
}

void WaitingJobs::wake_blocked() {
  for (std::size_t cost = 0; cost < slice_ * kCostOfSkipping; ++cost) {
    const std::optional<Dependencies::Freed> freed = dependencies_.take_freed();
    if (!freed) return;
    QueuedJob* job = jobs_.find(freed->waiter);
    if (job == nullptr || !job->is<phase::Blocked>()) continue;
    auto& gates = std::get<phase::Blocked>(job->phase).gates;
    while (!gates.empty() && gates.back()->is_open) gates.pop_back();
    if (freed->failed != JobId{}) {
      skip(*job, freed->failed);
      cost += kCostOfSkipping;
    } else if (gates.empty()) {
      job->fresh_since = jobs_.now().steady;
      make_ready(*job);
    }
  }
}

// A job does not get its turn when it asks, so that jobs which become ready together go in the
// order of their arrival.
void WaitingJobs::hand_out_paths() {
  for (std::size_t looks = 0; looks < slice_ * kLooksPerJobOfSlice && path_turns_.has_candidates();
       ++looks) {
    const Rank rank = path_turns_.take_candidate();
    std::optional<PathTurns::Obstacle> obstacle = path_turns_.obstacle_for(rank);
    for (; obstacle && rank.priority > obstacle->job.priority;
         obstacle = path_turns_.obstacle_for(rank)) {
      QueuedJob& outer = *jobs_.find(WorkId{obstacle->job.arrival});
      if (outer.has_started()) break;
      withdraw(outer);
      make_ready(outer);
    }
    if (obstacle) continue;
    QueuedJob& job = *jobs_.find(WorkId{rank.arrival});
    path_turns_.grant(rank, job.terms.paths);
    make_ready(job);
  }
}

Time WaitingJobs::next_deadline() const {
  if (dependencies_.has_freed() || path_turns_.has_candidates() || sweeps_.has_doomed())
    return jobs_.now().steady;
  return attach_by_.empty() ? Time::max() : attach_by_.begin()->second;
}

JobRanges WaitingJobs::unplaceable() const {
  std::vector<JobId> jobs;
  std::ranges::copy(std::views::keys(unplaceable_), std::back_inserter(jobs));
  return to_ranges(jobs);
}

std::string WaitingJobs::explain(const QueuedJob& job) const {
  if (job.is<phase::InDoubt>())
    return "has failed, and other jobs will show whether its device is at fault";
  if (job.status.held) return "held until `gpuherd release`";
  if (job.is<phase::Admitting>()) {
    if (const auto why = unplaceable_.find(job.id); why != unplaceable_.end())
      return why->second + "; if you have changed the devices since, run `gpuherd stop`";
    return job.awaits_client ? "waits for the client that runs it in the foreground"
                             : "is being queued with many others";
  }
  if (const auto* blocked = std::get_if<phase::Blocked>(&job.phase)) {
    const auto& [awaited, name, in_any_way] = blocked->gates.back()->awaited;
    const std::string jobs =
        awaited.size() == 1 ? "job" : (name.empty() ? "" : "each \"" + name + "\" among ") + "jobs";
    return fmt::format("waits for {} {}{}", jobs, format_range(awaited),
                       in_any_way ? " to end" : "");
  }
  if (job.is<phase::AwaitingPath>()) {
    const auto obstacle = path_turns_.obstacle_for(job.rank_for_paths());
    if (!obstacle) return "waits for its turn";
    return fmt::format("waits for job {}, which also uses {}",
                       jobs_.find(WorkId{obstacle->job.arrival})->id.value, obstacle->path);
  }
  if (job.is<phase::Throttled>())
    return fmt::format("waits for others of its sweep; \"max_running\" is {}",
                       sweeps_.sweep_of(job.id)->max_running);
  return "";
}

}  // namespace gpuherd
