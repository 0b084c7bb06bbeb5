#include "gpuherd/dispatcher/queue/job_table.hpp"

#include <stdexcept>

#include <fmt/core.h>

#include "gpuherd/dispatcher/queue/transitions.hpp"

namespace gpuherd {
namespace {

JobEffect effect_for(const QueuedJob& job, JobTable::Order order) {
  return {job.node, job.terms.runner, job.id, {job.work, job.status.attempts}, std::move(order)};
}

}  // namespace

QueuedJob& JobTable::add(QueuedJob job) {
  const WorkId work = work_of_[job.id] = job.work;
  if (job.has_started()) running_.insert(job.id);
  return jobs_.emplace(work, std::move(job)).first->second;
}

void JobTable::remove(const QueuedJob& job) {
  jobs_.erase(work_of_.extract(job.id).mapped());
}

void JobTable::reserve(std::size_t more_jobs) {
  if (more_jobs <= jobs_.bucket_count()) return;
  // Other clients' jobs may arrive meanwhile.
  const std::size_t jobs = jobs_.size() + more_jobs + (more_jobs / 4);
  jobs_.reserve(jobs);
  work_of_.reserve(jobs);
}

QueuedJob* JobTable::find(WorkId work) {
  const auto found = jobs_.find(work);
  return found != jobs_.end() ? &found->second : nullptr;
}

const QueuedJob* JobTable::find(WorkId work) const {
  const auto found = jobs_.find(work);
  return found != jobs_.end() ? &found->second : nullptr;
}

QueuedJob* JobTable::find(JobId id) {
  const auto found = work_of_.find(id);
  return found != work_of_.end() ? find(found->second) : nullptr;
}

const QueuedJob* JobTable::find(JobId id) const {
  const auto found = work_of_.find(id);
  return found != work_of_.end() ? find(found->second) : nullptr;
}

QueuedJob* JobTable::find_running(AttemptId attempt) {
  return is_current(attempt) ? find(attempt.work) : nullptr;
}

bool JobTable::is_current(AttemptId attempt) const {
  const QueuedJob* job = find(attempt.work);
  return job != nullptr && job->has_started() && job->status.attempts == attempt.number;
}

JobChange& JobTable::move_to(QueuedJob& job, JobState state) {
  const JobState from = std::exchange(job.status.state, state);
  if (from != state && !is_legal(from, state))
    throw std::logic_error(
        fmt::format("job {} cannot go from {} to {}", job.id.value, name_of(from), name_of(state)));
  if (from == JobState::running && state != from) running_.erase(job.id);
  if (state == JobState::running) running_.insert(job.id);
  // The record of an attempt that has ended leaves the job.
  std::unique_ptr<AttemptRecord> attempt =
      job.has_started() ? std::make_unique<AttemptRecord>(*job.attempt) : std::move(job.attempt);
  return changes_.emplace_back(JobChange{job.id, from, job.status, std::move(attempt)});
}

void JobTable::order_at_once(const QueuedJob& job, Order order) {
  effects_.at_once.push_back(effect_for(job, std::move(order)));
}

void JobTable::order_once_stored(const QueuedJob& job, Order order) {
  effects_.once_stored.push_back(effect_for(job, std::move(order)));
}

}  // namespace gpuherd
