#include "gpuherd/dispatcher/scheduler/scheduler.hpp"

#include <utility>

#include <fmt/core.h>

namespace gpuherd {

Scheduler::Scheduler(std::vector<DeviceSpec> devices, SchedulerLimits limits)
    : devices_(std::move(devices)),
      kernels_(devices_, limits.jobs_with_open_files, decisions_),
      commands_(devices_, limits, kernels_, decisions_) {}

void Scheduler::add(JobId id, JobRequest request) {
  const Rank rank{request.priority, ++arrivals_};
  jobs_.emplace(id, Job{std::move(request), rank});
}

void Scheduler::release(JobId id, const JobRanges& after) {
  const auto job = jobs_.find(id);
  if (job == jobs_.end() || job->second.phase != Job::Phase::held) return;
  if (!after.empty() &&
      dependencies_.add(id, after, [&](JobId other) { return contains(other); })) {
    job->second.phase = Job::Phase::blocked;
  } else {
    make_ready(id, job->second);
  }
}

void Scheduler::adopt(JobId id, const std::vector<DeviceIndex>& devices) {
  Job& job = jobs_.at(id);
  job.phase = Job::Phase::running;
  commands_.adopt(id, std::get<CommandRequest>(job.request.work), devices);
}

void Scheduler::skip(JobId id, JobId failed) {
  if (contains(id)) end(id, JobState::skipped, why_skipped(failed));
}

void Scheduler::make_ready(JobId id, Job& job) {
  job.phase = Job::Phase::ready;
  if (const auto* kernel = std::get_if<KernelRequest>(&job.request.work)) {
    kernels_.add(id, job.rank, *kernel);
  } else {
    commands_.add(id, job.rank, std::get<CommandRequest>(job.request.work));
  }
}

void Scheduler::cancel(JobId id, Time now) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || std::exchange(found->second.cancelled, true)) return;
  const Job& job = found->second;
  const auto* command = std::get_if<CommandRequest>(&job.request.work);
  if (job.phase < Job::Phase::ready) {
    end(id, JobState::cancelled, "");
  } else if (command == nullptr) {
    kernels_.stop(id, JobState::cancelled, "", now);
  } else if (job.phase == Job::Phase::running) {
    decisions_.emplace_back(StopCommand{id});
  } else {
    commands_.withdraw(job.rank, *command);
    end(id, JobState::cancelled, "");
  }
}

void Scheduler::end(JobId id, JobState state, std::string reason) {
  // A list instead of recursion, since a failure may skip a chain of a million jobs.
  std::vector<JobEnded> ended;
  ended.push_back({id, state, std::move(reason)});
  while (!ended.empty()) {
    JobEnded last = std::move(ended.back());
    ended.pop_back();
    jobs_.erase(last.job);
    const bool succeeded = last.state == JobState::succeeded;
    for (const JobId waiter : dependencies_.on_ended(last.job, succeeded)) {
      if (succeeded) {
        make_ready(waiter, jobs_.at(waiter));
      } else {
        ended.push_back({waiter, JobState::skipped, why_skipped(last.job)});
      }
    }
    decisions_.emplace_back(std::move(last));
  }
}

Scheduler::Job* Scheduler::find_running(Attempt attempt) {
  const auto job = jobs_.find(attempt.job);
  const bool current = job != jobs_.end() && job->second.phase == Job::Phase::running &&
                       job->second.request.attempts == attempt.number;
  return current ? &job->second : nullptr;
}

void Scheduler::on_attempt_ended(Attempt attempt, JobState outcome, std::string reason) {
  Job* job = find_running(attempt);
  if (job == nullptr) return;
  if (std::holds_alternative<CommandRequest>(job->request.work)) commands_.release(attempt.job);
  if (outcome == JobState::failed && job->cancelled) outcome = JobState::cancelled;
  if (outcome == JobState::failed && attempt.number < job->request.last_attempt) {
    decisions_.emplace_back(JobRequeued{attempt.job, std::move(reason)});
    make_ready(attempt.job, *job);
  } else {
    end(attempt.job, outcome, std::move(reason));
  }
}

void Scheduler::on_attempt_void(Attempt attempt) {
  Job* job = find_running(attempt);
  if (job == nullptr) return;
  commands_.release(attempt.job);
  --job->request.attempts;
  if (job->cancelled) {
    end(attempt.job, JobState::cancelled, "");
  } else {
    decisions_.emplace_back(JobRequeued{attempt.job, ""});
    make_ready(attempt.job, *job);
  }
}

void Scheduler::set_paused(bool whole_queue, const DeviceSet& devices) {
  queue_paused_ = whole_queue;
  paused_devices_ = whole_queue ? ~DeviceSet() : devices;
}

Decisions Scheduler::decide(Time now) {
  kernels_.tend(now);
  KernelAccess access{.paused = paused_devices_};
  if (!queue_paused_ && hold_ != Hold::all) commands_.start_without_devices();
  commands_.place(access, hold_ == Hold::none, waiters());
  commands_.bar_kernels(access);
  kernels_.hand_out(access, now);
  for (Decision& decision : decisions_) number_attempt(decision);
  return std::exchange(decisions_, {});
}

void Scheduler::number_attempt(Decision& decision) {
  const auto running = [&](JobId id, bool begins) {
    Job& job = jobs_.at(id);
    job.phase = Job::Phase::running;
    return job.request.attempts += begins ? 1 : 0;
  };
  if (auto* start = std::get_if<StartCommand>(&decision))
    start->attempt = running(start->job, true);
  if (auto* open = std::get_if<OpenFiles>(&decision)) open->attempt = running(open->job, true);
  if (auto* close = std::get_if<CloseKernelJob>(&decision))
    close->attempt = running(close->job, false);
}

}  // namespace gpuherd
