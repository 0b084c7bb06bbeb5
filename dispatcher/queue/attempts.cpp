// JobQueue: one attempt of a job, from its start to its outcome.
#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

JobEffect JobQueue::effect_for(const Job& job, decltype(JobEffect::action) action) {
  return {job.terms.executor, job.id, {job.work, job.status.attempts}, std::move(action)};
}

bool JobQueue::is_current(AttemptId attempt) const {
  const auto job = jobs_.find(attempt.work);
  return job != jobs_.end() && job->second.phase == Phase::running &&
         job->second.status.attempts == attempt.number;
}

JobQueue::Job* JobQueue::find_running(AttemptId attempt) {
  return is_current(attempt) ? &jobs_.at(attempt.work) : nullptr;
}

void JobQueue::begin_attempt(Job& job, const std::vector<DeviceIndex>& devices,
                             const std::vector<std::uint32_t>& cpus) {
  job.phase = Phase::running;
  ++job.status.attempts;
  job.status.reason.clear();
  if (job.is_stored()) {
    job.attempt = std::make_unique<AttemptRecord>(AttemptRecord{.number = job.status.attempts,
                                                                .started_at = now_.microseconds,
                                                                .boot = boot_,
                                                                .cpus = cpus});
    for (const DeviceIndex device : devices)
      job.attempt->devices.push_back(placement_.devices()[device].id);
  }
  move_to(job, JobState::running);
}

void JobQueue::start(WorkId work, const std::vector<DeviceIndex>& devices, Start order) {
  Job& job = jobs_.at(work);
  begin_attempt(job, devices, order.cpus);
  order.fresh_since = job.fresh_since;
  effects_.once_stored.push_back(effect_for(job, std::move(order)));
}

void JobQueue::follow(const StartCommand& decision) {
  warm_processes_.erase(decision.warm_process);
  Job& job = jobs_.at(decision.job);
  const bool is_back = job.phase == Phase::running;
  if (is_back || job.has_given_way)
    placement_.commands().protect(job.work, now_.steady + placement_.commands().limits().least_run);
  if (is_back) return come_back(job, decision);
  job.warm_process = decision.warm_process;
  start(job.work, decision.devices,
        {decision.devices, decision.warm_process, decision.cpus, decision.memory, decision.grant});
  if (job.command()->learns_as == 0) return;
  job.attempt->learned_claim = decision.memory;
  note(job);
}

void JobQueue::follow(const EndWarmProcess& decision) {
  // It may have gone by itself since the decision.
  const auto process = warm_processes_.find(decision.process);
  if (process != warm_processes_.end())
    effects_.at_once.emplace_back(JobEffect{process->second, {}, {decision.process}, Abort{}});
}

void JobQueue::release_devices(Job& job, const AttemptEnded& event) {
  const bool began = event.outcome != JobState::queued;
  const WorkId given = std::exchange(job.warm_process, {});
  const WorkId process = began ? event.warm_process : given;
  if (end_suspension(job)) return;
  if (process == WorkId{}) return placement_.release(job.work, job.terms.needs, began, now_.steady);
  warm_processes_[process] = job.terms.executor;
  placement_.commands().keep_warm(job.work, process, now_.steady);
  // Only its executor knows whether it is still there.
  if (!began) placement_.commands().ask_to_leave(process);
}

// A command would hold its devices meanwhile, and seem to run.
void JobQueue::handle(const StartNotStored& event) {
  const Job* job = find_running(event.attempt);
  AttemptEnded never_began{event.attempt, JobState::queued};
  if (job != nullptr && job->command() != nullptr) handle(never_began);
}

void JobQueue::handle(FilesOpened& event) {
  Job* job = find_running(event.attempt);
  if (job == nullptr) return;
  job->attempt->rows = event.request.rows.value_or(0);
  job->attempt->warnings = std::move(event.warnings);
  note(*job);
  placement_.kernels().on_opened(job->work, event.request);
}

void JobQueue::follow(CloseKernelJob& decision) {
  // One that was stopped before it began, or whose attempt has ended by itself, needs no closing.
  const auto found = jobs_.find(decision.job);
  if (found == jobs_.end() || found->second.phase != Phase::running) return;
  Job& job = found->second;
  Close order{decision.outcome, std::move(decision.reason), named(decision.shares),
              std::move(decision.warnings)};
  if (job.attempt) {
    job.attempt->shares = order.shares;
    std::ranges::copy(order.warnings, std::back_inserter(job.attempt->warnings));
    for (const Share& share : order.shares) job.attempt->devices.push_back(share.device);
  }
  effects_.at_once.emplace_back(effect_for(job, std::move(order)));
}

void JobQueue::handle(const SealChanged& event) {
  Job* job = find_running(event.attempt);
  if (job == nullptr) return;
  job->attempt->sealed = event.sealed;
  note(*job);
  effects_.once_stored.push_back(effect_for(*job, Resume{.sealed = event.sealed}));
}

void JobQueue::handle(const MemorySeen& event) {
  Job* job = find_running(event.attempt);
  if (job == nullptr) return;
  AttemptRecord& attempt = *job->attempt;
  const std::vector<std::string> before = attempt.warnings;
  const std::string& device = placement_.devices()[event.device].id;
  const std::optional<std::uint64_t> claim = job->as_started().memory;
  const bool new_peak = event.bytes > attempt.peak_memory;
  if (std::ranges::count(attempt.devices, device) == 0) {
    const std::string warning = fmt::format("used {}, which it was not given", device);
    if (std::ranges::count(before, warning) == 0) attempt.warnings.push_back(warning);
  } else if (new_peak && claim && event.bytes > *claim) {
    std::erase_if(attempt.warnings,
                  [](const std::string& old) { return old.starts_with("exceeded"); });
    attempt.warnings.push_back(fmt::format("exceeded its claim of {}: it used {}",
                                           format_size(*claim), format_size(event.bytes)));
  }
  if (new_peak) attempt.peak_memory = event.bytes;
  if (new_peak || attempt.warnings != before) note(*job);
  const bool is_shared = placement_.commands().booking(event.device).jobs() > 1 ||
                         placement_.grants().shared()[event.device];
  const bool is_enforced = placement_.commands().limits().enforces_memory ||
                           placement_.grants().standing().enforces_memory;
  if (is_enforced && is_shared && claim && event.bytes > *claim &&
      std::ranges::count(attempt.devices, device) > 0)
    evict(*job, Eviction::outgrown);
}

void JobQueue::handle(AttemptEnded& event) {
  Job* job = find_running(event.attempt);
  if (job == nullptr) return;
  release_devices(*job, event);

  JobStatus& status = job->status;
  const bool is_outgrown = job->attempt && job->attempt->eviction == Eviction::outgrown;
  const JobState as_it_ended = is_outgrown ? JobState::failed : event.outcome;
  excuse(*job, event);
  const JobState outcome = event.outcome;
  if (status.cancelled && event.reason.empty() && outcome != JobState::succeeded)
    event.reason = status.reason;
  if (AttemptRecord* attempt = job->attempt.get()) {
    event.result.warnings.insert(event.result.warnings.begin(), attempt->warnings.begin(),
                                 attempt->warnings.end());
    if (event.result.finished_at == 0) event.result.finished_at = now_.microseconds;
    static_cast<AttemptResult&>(*attempt) = std::move(event.result);
    attempt->state = outcome == JobState::running ? as_it_ended : outcome;
    if (attempt->state == JobState::running) attempt->state = JobState::lost;
    attempt->reason = event.reason;
  }
  const std::uint64_t log_bytes = event.log_bytes.value_or(status.log_bytes);
  const auto log_growth =
      static_cast<std::int64_t>(log_bytes - std::exchange(status.log_bytes, log_bytes));
  if (outcome == JobState::queued) --status.attempts;
  if (outcome == JobState::running) ++status.last_attempt;

  const bool may_go_on = !is_finished(outcome) || outcome == JobState::failed;
  if (may_go_on && status.cancelled) {
    finish(*job, JobState::cancelled, std::move(event.reason), log_growth);
  } else if (!is_finished(outcome) || (may_go_on && status.attempts < status.last_attempt)) {
    status.reason = std::move(event.reason);
    move_to(*job, JobState::queued, log_growth);
    make_ready(*job);
  } else {
    finish(*job, outcome, std::move(event.reason), log_growth);
  }
}

std::vector<Share> JobQueue::named(const std::vector<RowsOnDevice>& shares) const {
  std::vector<Share> by_name;
  by_name.reserve(shares.size());
  for (const RowsOnDevice& share : shares)
    by_name.push_back({placement_.devices()[share.device].id, share.rows});
  return by_name;
}

std::optional<std::vector<Share>> JobQueue::shares_of(JobId job) const {
  const std::vector<RowsOnDevice>* shares = placement_.kernels().shares_of(work_of(job));
  return shares != nullptr ? std::optional(named(*shares)) : std::nullopt;
}

}  // namespace gpuherd
