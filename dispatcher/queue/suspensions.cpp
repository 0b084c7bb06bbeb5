// JobQueue: running commands that leave their GPUs, to come back or to start over.

#include <fmt/format.h>

#include "gpuherd/common/text/units.hpp"
#include "gpuherd/dispatcher/queue/job_queue.hpp"

namespace gpuherd {

constexpr std::string_view kNotSuspended = "could not be suspended: ";

bool JobQueue::is_suspended(JobId job) const {
  const auto found = suspensions_.find(work_of(job));
  return found != suspensions_.end() && found->second.is_away;
}

bool JobQueue::is_running_command(JobId job) const {
  const Job* found = find(job);
  return found != nullptr && found->phase == Phase::running && found->command() != nullptr &&
         !found->status.cancelled;
}

void JobQueue::move(Job& job, std::vector<std::uint32_t> cpus) {
  ++job.attempt->moves;
  note(job);
  effects_.once_stored.push_back(effect_for(job, Move{job.attempt->moves, std::move(cpus)}));
}

void JobQueue::evict(Job& job, Eviction why) {
  if (job.status.cancelled || job.attempt->eviction != Eviction::none) return;
  job.attempt->eviction = why;
  note(job);
  effects_.once_stored.push_back(effect_for(job, Abort{}));
}

void JobQueue::handle(const SuspendedByUser& event) {
  if (!is_running_command(event.job)) return;
  Job& job = jobs_.at(work_of(event.job));
  job.status.held = true;
  job.is_leaving_or_away() ? note(job) : move(job);
  update_way_back(job);
}

void JobQueue::follow(const Preempt& decision) {
  const auto found = jobs_.find(decision.job);
  if (found == jobs_.end() || !is_running_command(found->second.id)) return;
  if (!found->second.is_leaving_or_away()) move(found->second);
}

void JobQueue::handle(Moved& event) {
  Job* job = find_running(event.attempt);
  if (job == nullptr || job->attempt->moves != event.number || !job->is_leaving_or_away() ||
      is_suspended(job->id))
    return;
  if (event.problem.empty()) return vacate(*job);

  std::vector<std::string>& warnings = job->attempt->warnings;
  std::erase_if(warnings, [&](const std::string& old) { return old.starts_with(kNotSuspended); });
  warnings.push_back(std::string(kNotSuspended) + event.problem);
  job->why_not_suspended = event.problem;
  job->status.held = false;
  move(*job);
  if (job->command()->preemptible && placement_.commands().is_asked_to_leave(job->work))
    evict(*job, Eviction::preempted);
}

void JobQueue::vacate(Job& job) {
  const auto [entry, is_first] = suspensions_.try_emplace(job.work);
  Suspension& suspension = entry->second;
  placement_.commands().suspend(job.work);
  suspension.is_away = true;
  CommandRequest& back = suspension.way_back = job.as_started();
  back.devices = indices_of(job.attempt->devices);
  back.process = 0;
  // It needs room for all that it has taken, whatever it claimed.
  if (back.memory) back.memory = std::max(*back.memory, job.attempt->peak_memory.value_or(0));
  if (const std::uint64_t ram = std::exchange(back.host.ram, 0); is_first)
    placement_.commands().keep_ram(ram);
  job.attempt->cpus.clear();
  note(job);
  update_way_back(job);
}

void JobQueue::update_way_back(Job& job) {
  const auto found = suspensions_.find(job.work);
  if (found == suspensions_.end()) return;
  Suspension& suspension = found->second;
  const bool is_due = suspension.is_away && !job.status.held && !job.status.cancelled;
  if (std::exchange(suspension.is_in_line, is_due) == is_due) return;
  CommandScheduler& commands = placement_.commands();
  is_due ? commands.add(job.work, job.rank(), suspension.way_back)
         : commands.withdraw(job.rank(), suspension.way_back);
}

void JobQueue::come_back(Job& job, const StartCommand& decision) {
  Suspension& suspension = suspensions_.at(job.work);
  suspension.is_away = suspension.is_in_line = false;
  job.attempt->cpus = decision.cpus;
  move(job, decision.cpus);
}

bool JobQueue::end_suspension(Job& job) {
  if (job.command() != nullptr) job.status.held = false;
  const auto found = suspensions_.extract(job.work);
  if (!found) return false;
  const Suspension& suspension = found.mapped();
  placement_.commands().release_ram(job.command()->host.ram);
  if (suspension.is_in_line) placement_.commands().withdraw(job.rank(), suspension.way_back);
  suspension.is_away ? placement_.grants().on_released(job.work)
                     : placement_.commands().release(job.work);
  return true;
}

std::string JobQueue::why_suspended(const Job& job) const {
  if (!is_suspended(job.id)) return "is being suspended";
  if (job.status.held) return "suspended until `gpuherd release`";
  return "suspended, and " + placement_.why_waiting(suspensions_.at(job.work).way_back, false);
}

void JobQueue::excuse(Job& job, AttemptEnded& event) {
  if (job.command() == nullptr || job.status.cancelled) return;
  auto& request = std::get<CommandRequest>(job.terms.needs);
  const AttemptRecord& attempt = *job.attempt;
  const std::uint64_t peak = attempt.peak_memory.value_or(0);
  // Its input may be used up, and its output has been passed on.
  const JobState again = job.status.foreground ? JobState::failed : JobState::running;
  const bool was_evicted =
      event.outcome == JobState::cancelled && attempt.eviction != Eviction::none;
  if ((was_evicted && attempt.eviction == Eviction::preempted) ||
      (event.was_broken_by_move && request.preemptible)) {
    event.outcome = again;
    if (was_evicted) event.reason = "gave way to other work";
    job.has_given_way = true;
    return;
  }
  if (was_evicted) {
    event.outcome = JobState::failed;
    event.reason = fmt::format("was stopped for using {} of a shared GPU, with a claim of {}",
                               format_size(peak), format_size(job.as_started().memory.value_or(0)));
  }
  if (request.learns_as == 0) return;
  if (event.outcome == JobState::succeeded && peak > 0)
    placement_.commands().claims().learn(request.learns_as, peak);
  if ((was_evicted || event.ran_out_of_memory) && attempt.learned_claim) {
    request.memory = 2 * std::max(*attempt.learned_claim, peak);
    event.outcome = again;
  }
}

}  // namespace gpuherd
