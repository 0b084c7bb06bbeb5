// JobQueue: a job's life, from its admission to its end.
#include "gpuherd/dispatcher/queue/job_queue.hpp"

#include <ranges>
#include <stdexcept>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/dispatcher/queue/transitions.hpp"

namespace gpuherd {
namespace {

// How long a foreground job waits for its client to come back.
constexpr Seconds kAttachPatience{30};

}  // namespace

JobQueue::JobQueue(std::vector<DeviceSpec> devices, const SchedulerLimits& limits, std::string boot)
    : placement_(std::move(devices), limits), slice_(limits.slice), boot_(std::move(boot)) {}

void JobQueue::apply(Event event, Moment now) {
  now_ = now;
  std::visit([this](auto& held) { this->handle(held); }, event);
}

void JobQueue::reserve(std::size_t more_jobs) {
  if (more_jobs <= jobs_.bucket_count()) return;
  // With some to spare for other clients' jobs.
  const std::size_t jobs = jobs_.size() + more_jobs + (more_jobs / 4);
  jobs_.reserve(jobs);
  stored_.reserve(jobs);
}

void JobQueue::decide(Moment now, Effects& effects) {
  now_ = now;
  while (!attach_by_.empty() && attach_by_.begin()->second <= now.steady)
    handle(Cancelled{attach_by_.extract(attach_by_.begin()).key()});

  cancel_failed_sweeps();
  wake_waiters();
  hand_out_paths();
  using Cause = HoldChanged::Cause;
  using Hold = Placement::Hold;
  Hold held = hold(Cause::stale_usage).empty() ? Hold::none : Hold::commands_for_devices;
  if (!hold(Cause::shortage).empty() || !hold(Cause::store).empty()) held = Hold::all_commands;
  // Nothing starts that is about to be cancelled.
  decisions_.clear();
  if (failed_sweeps_.empty()) placement_.decide(now.steady, held, work_of(waiters()), decisions_);
  for (Decision& decision : decisions_) {
    std::visit(
        [this](auto& made) {
          if constexpr (std::is_constructible_v<WorkerEffect, decltype(made)>) {
            effects_.at_once.emplace_back(WorkerEffect(made));
          } else {
            this->follow(made);
          }
        },
        decision);
  }
  effects.at_once.clear();
  effects.once_stored.clear();
  std::swap(effects, effects_);
}

std::optional<Time> JobQueue::next_deadline() const {
  if (dependencies_.has_freed() || path_turns_.has_candidates() || !failed_sweeps_.empty())
    return now_.steady;
  const Time next = std::min(placement_.next_deadline().value_or(Time::max()),
                             attach_by_.empty() ? Time::max() : attach_by_.begin()->second);
  return next != Time::max() ? std::optional(next) : std::nullopt;
}

void JobQueue::move_to(Job& job, JobState state, std::int64_t log_growth) {
  const JobState from = std::exchange(job.status.state, state);
  if (from != state && !is_legal(from, state))
    throw std::logic_error(
        fmt::format("job {} cannot go from {} to {}", job.id.value, name_of(from), name_of(state)));
  running_ += (state == JobState::running ? 1 : 0) - (from == JobState::running ? 1 : 0);
  if (!job.is_stored()) return;
  // The record of an attempt that has ended leaves the job.
  std::unique_ptr<AttemptRecord> attempt = state == JobState::running
                                               ? std::make_unique<AttemptRecord>(*job.attempt)
                                               : std::move(job.attempt);
  changes_.push_back({job.id, from, job.status, std::move(attempt), log_growth});
}

void JobQueue::handle(Admitted& event) {
  if (stored_.contains(event.job)) return;
  highest_priority_ = std::max(jobs_.empty() ? 0 : highest_priority_, event.terms.priority);
  if (auto* kernel = std::get_if<KernelRequest>(&event.terms.needs))
    kernel->is_part_of_running_job = stored_.contains(event.caller);
  Job& job = jobs_
                 .emplace(event.work, Job{event.work, event.job, std::move(event.terms),
                                          std::move(event.status)})
                 .first->second;
  if (!event.unplaceable.empty()) unplaceable_[job.work] = std::move(event.unplaceable);
  if (job.is_stored()) {
    stored_[job.id] = job.work;
    dependencies_.add(job.id);
  }

  JobStatus& status = job.status;
  job.awaits_client = status.foreground && !is_finished(status.state);
  if (status.state == JobState::running) {
    job.attempt = std::move(event.attempt);
    resume(job);
  } else if (is_finished(status.state)) {
    status = {.state = status.state,
              .attempts = status.attempts,
              .last_attempt = status.attempts + job.terms.retries + 1,
              .log_bytes = status.log_bytes};
    move_to(job, JobState::queued);
  } else if (job.awaits_client || !job.is_stored()) {
    make_ready(job);
  }

  const KernelRequest* kernel = job.kernel();
  if (kernel != nullptr && kernel->is_part_of_running_job &&
      !placement_.commands().room_beside({work_of(event.caller)}).admits(*kernel)) {
    placement_.kernels().stop(
        job.work, JobState::failed,
        fmt::format("it would wait for ever for the device that its own program holds as job {}; "
                    "give that job --memory, or --gpus 0",
                    event.caller.value),
        now_.steady);
  }
}

std::vector<DeviceIndex> JobQueue::indices_of(const std::vector<std::string>& devices) const {
  std::vector<DeviceIndex> indices;
  for (DeviceIndex device = 0; device < placement_.devices().size(); ++device) {
    if (std::ranges::count(devices, placement_.devices()[device].id) > 0) indices.push_back(device);
  }
  return indices;
}

void JobQueue::handle(DevicesOccupied& event) {
  if (occupations_.erase(event.occupation) + warm_processes_.erase(event.occupation) > 0)
    placement_.commands().release(event.occupation);
  const std::vector<DeviceIndex> devices = indices_of(event.devices);
  if (devices.empty()) return;
  placement_.commands().adopt(event.occupation, {}, {}, {devices});
  occupations_[event.occupation] = std::move(event.explanation);
}

void JobQueue::resume(Job& job) {
  job.phase = Phase::running;
  ++running_;
  path_turns_.grant(job.rank_for_paths(), job.terms.paths);
  Resume order{{}, job.attempt->sealed, job.attempt->boot != boot_};
  if (job.command() != nullptr) {
    const CommandRequest command = job.as_started();
    order.memory = command.memory;
    order.devices = indices_of(job.attempt->devices);
    const std::chrono::microseconds so_far(now_.microseconds - job.attempt->started_at);
    placement_.commands().adopt(job.work, job.rank(), command,
                                {order.devices, job.attempt->cpus, now_.steady - so_far});
  }
  effects_.at_once.emplace_back(effect_for(job, std::move(order)));
  if (job.status.cancelled || job.attempt->eviction != Eviction::none) {
    effects_.at_once.emplace_back(effect_for(job, Abort{}));
  } else if (job.attempt->moves > 0) {
    effects_.at_once.emplace_back(
        effect_for(job, Move{job.attempt->moves, job.attempt->cpus, true}));
  }
}

void JobQueue::handle(const Released& event) {
  const auto found = jobs_.find(work_of(event.job));
  if (found == jobs_.end()) return;
  Job& job = found->second;
  job.awaits_client = false;
  if (job.phase != Phase::admitted || unplaceable_.contains(job.work)) return;
  attach_by_.erase(job.work);
  if (event.failed != JobId{}) return skip(job, event.failed);
  if (!event.doom.empty()) return finish(job, JobState::skipped, event.doom);
  for (const Awaited& awaited : std::views::reverse(event.after)) {
    if (auto gate = dependencies_.wait(job.work, awaited)) job.gates.push_back(std::move(gate));
  }
  job.phase = Phase::blocked;
  // Whoever submits a job after another has ended may count on what that has written.
  job.fresh_since = job.process() == ends_.process ? ends_.last_of_another : ends_.last;
  if (!event.after.empty() || job.status.attempts > 0) job.fresh_since = now_.steady;
  if (job.gates.empty()) make_ready(job);
}

// Only some in each turn, since one job's end may free or skip a million.
void JobQueue::wake_waiters() {
  constexpr std::size_t kCostOfSkipping = 32;
  for (std::size_t cost = 0; cost < slice_ * kCostOfSkipping; ++cost) {
    const std::optional<Dependencies::Freed> freed = dependencies_.take_freed();
    if (!freed) return;
    const auto found = jobs_.find(freed->waiter);
    if (found == jobs_.end() || found->second.phase != Phase::blocked) continue;
    Job& job = found->second;
    while (!job.gates.empty() && job.gates.back()->is_open) job.gates.pop_back();
    if (freed->failed != JobId{}) {
      skip(job, freed->failed);
      cost += kCostOfSkipping;
    } else if (job.gates.empty()) {
      job.fresh_since = now_.steady;
      make_ready(job);
    }
  }
}

// Not when a job asks, so that jobs which become ready together go in the order of their arrival.
void JobQueue::hand_out_paths() {
  constexpr std::size_t kLooksPerJobOfSlice = 32;
  for (std::size_t looks = 0; looks < slice_ * kLooksPerJobOfSlice && path_turns_.has_candidates();
       ++looks) {
    const Rank rank = path_turns_.take_candidate();
    Job& job = jobs_.at({rank.arrival});
    std::optional<PathTurns::Obstacle> obstacle = path_turns_.obstacle_for(rank);
    for (; obstacle && rank.priority > obstacle->job.priority;
         obstacle = path_turns_.obstacle_for(rank)) {
      Job& outer = jobs_.at({obstacle->job.arrival});
      if (outer.phase == Phase::running) break;
      withdraw(outer);
      make_ready(outer);
    }
    if (obstacle) continue;
    path_turns_.grant(rank, job.terms.paths);
    make_ready(job);
  }
}

void JobQueue::skip(Job& job, JobId failed) {
  job.status.skipped_for = failed;
  finish(job, JobState::skipped, fmt::format("job {} did not succeed", failed.value));
}

void JobQueue::make_ready(Job& job) {
  job.phase = Phase::admitted;
  if (unplaceable_.contains(job.work)) return;
  if (job.awaits_client) {
    attach_by_[job.work] = now_.steady + kAttachPatience;
    return;
  }
  if (job.status.held) {
    job.phase = Phase::held;
    return path_turns_.remove(job.rank_for_paths());
  }
  if (!path_turns_.ask(job.rank_for_paths(), job.terms.paths)) {
    job.phase = Phase::awaiting_path;
    return;
  }
  if (!passes_throttle(job)) return;
  job.phase = Phase::ready;
  placement_.add(job.work, job.rank(), job.terms.needs);
  // A kernel job whose rows are known has no files to open, and so nothing to start.
  if (job.kernel() != nullptr && job.kernel()->rows) begin_attempt(job, {});
}

void JobQueue::handle(const Cancelled& event) {
  const auto found = jobs_.find(event.work);
  if (found == jobs_.end() || std::exchange(found->second.status.cancelled, true)) return;
  Job& job = found->second;
  if (job.phase != Phase::running) {
    withdraw(job);
    return finish(job, JobState::cancelled, event.reason);
  }
  if (job.kernel() != nullptr)
    placement_.kernels().stop(job.work, JobState::cancelled, "", now_.steady);
  job.status.reason = event.reason;
  update_way_back(job);
  note(job);
  effects_.at_once.emplace_back(effect_for(job, Abort{}));
}

void JobQueue::finish(Job& job, JobState state, std::string reason, std::int64_t log_growth) {
  const bool has_own_time = job.attempt && state != JobState::cancelled;
  job.status.finished_at = has_own_time ? job.attempt->finished_at : now_.microseconds;
  job.status.reason = std::move(reason);
  if (std::exchange(ends_.process, job.process()) != job.process())
    ends_.last_of_another = ends_.last;
  ends_.last = now_.steady;
  job.status.held = false;
  move_to(job, state, log_growth);
  if (stored_.erase(job.id) > 0) {
    dependencies_.on_ended(job.id, state == JobState::succeeded);
    changes_.back().calls_own_hook = job.terms.has_on_end;
    leave_throttle(job);
    changes_.back().ended_sweep = note_end_in_sweep(job.id, state);
  }
  const WorkId work = job.work;
  path_turns_.remove(job.rank_for_paths());
  unplaceable_.erase(work);
  attach_by_.erase(work);
  jobs_.erase(work);
}

void JobQueue::handle(const TileReported& event) {
  placement_.kernels().on_tile_ended(event.device, event.report, now_.steady);
}

void JobQueue::handle(const LeaseGivenUp& event) {
  placement_.kernels().give_up_lease(event.device, event.is_urgent, now_.steady);
}

void JobQueue::handle(const WorkerHung& event) {
  placement_.kernels().kill_worker(event.device,
                                   {WorkerExit::Cause::killed, "the worker stopped answering"});
}

void JobQueue::handle(WorkerExited& event) {
  placement_.kernels().on_worker_exited(event.device, std::move(event.exit), now_.steady);
}

void JobQueue::handle(const UsageMeasured& event) {
  placement_.commands().set_usage(event.device, event.usage);
}

void JobQueue::handle(DistancesMeasured& event) {
  placement_.kernels().set_distances(event.distances);
  placement_.commands().set_distances(std::move(event.distances));
  placement_.commands().set_near_cpus(std::move(event.near_cpus));
}

void JobQueue::handle(const PausesChanged& event) {
  placement_.set_paused(event.whole_queue, event.devices);
}

void JobQueue::handle(HoldChanged& event) {
  holds_.at(static_cast<std::size_t>(event.cause)) = std::move(event.reason);
}

QueueState JobQueue::state_for_arbiter() const {
  const GrantBook& grants = placement_.grants();
  QueueState state{0, grants.wishes(), {}, running_, jobs_.size() - running_};
  const std::set<WorkId> waiting = work_of(waiters());
  for (const auto& [id, grant] : grants.all())
    state.uses.emplace_back(placement_.use_of(grant)).awaits_jobs = waiting.contains(grant.holder);
  return state;
}

std::vector<JobId> JobQueue::running() const {
  std::vector<JobId> running;
  for (const auto& [work, job] : jobs_) {
    if (job.phase == Phase::running && job.is_stored()) running.push_back(job.id);
  }
  return running;
}

bool JobQueue::is_drained() const {
  if (placement_.kernels().has_leases() || placement_.kernels().has_tiles_out()) return false;
  // A job on buffers counts as running from its admission, and would never get a paused device.
  const std::size_t on_buffers = jobs_.size() - stored_.size();
  return std::cmp_equal(running_ - on_buffers,
                        std::ranges::count_if(suspensions_, [&](const auto& entry) {
                          return entry.second.is_away && !jobs_.at(entry.first).status.cancelled;
                        }));
}

JobRanges JobQueue::cancelled_within(const JobRanges& jobs) const {
  std::vector<JobId> cancelled;
  for (const JobRange& range : unfinished_within(jobs)) {
    for (JobId job = range.first; job <= range.last; ++job) {
      if (find(job)->status.cancelled) cancelled.push_back(job);
    }
  }
  return to_ranges(cancelled);
}

WorkId JobQueue::work_of(JobId job) const {
  const auto found = stored_.find(job);
  return found != stored_.end() ? found->second : WorkId{};
}

JobId JobQueue::job_of(WorkId work) const {
  const auto found = jobs_.find(work);
  return found != jobs_.end() ? found->second.id : JobId{};
}

const JobQueue::Job* JobQueue::find(JobId job) const {
  const auto found = jobs_.find(work_of(job));
  return found != jobs_.end() ? &found->second : nullptr;
}

}  // namespace gpuherd
