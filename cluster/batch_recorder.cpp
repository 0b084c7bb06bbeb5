#include "gpuherd/cluster/batch_recorder.hpp"

#include <unistd.h>

#include <ctime>

#include <fmt/chrono.h>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/model/jobs/result_lines.hpp"

namespace gpuherd {
namespace {

std::string name_of_this_run() {
  const std::time_t time = std::time(nullptr);
  std::tm local{};
  return fmt::format("{:%Y%m%d-%H%M%S}", *localtime_r(&time, &local));
}

}  // namespace

BatchRecorder::BatchRecorder(RecordFolder folder)
    : folder_(std::move(folder)), run_name_(name_of_this_run()) {}

Dispatcher::Surroundings BatchRecorder::surroundings() {
  return {.on_change = [this](const JobChange& change) { on_change(change); },
          .log_of = [this](JobId job) { return log_of(job); },
          .end_hooks = {.log_of =
                            [this](JobId job) {
                              return fmt::format("{}/{}.{}.on_end.log", folder_.logs(), job.value,
                                                 run_name_);
                            },
                        .lasting_marker_of =
                            [this](JobId job, bool of_sweep) {
                              // An outcome is on the disk before its `on_end` tells of it.
                              flush();
                              journal_->sync(true);
                              return hook_marker(job, of_sweep);
                            },
                        .on_warning = [this](JobId job) { changed_[job]; }}};
}

void BatchRecorder::open(bool resume) {
  journal_.emplace(folder_, resume);
  desk_.emplace(folder_);
  make_folder(folder_.hook_markers(), 0700);
}

std::string BatchRecorder::log_of(JobId job) const {
  const auto earlier = inherited_.find(job);
  return earlier != inherited_.end()
             ? earlier->second->log
             : fmt::format("{}/{}.{}.log", folder_.logs(), job.value, run_name_);
}

std::string BatchRecorder::log_of(JobId job, const JobSpec& spec) const {
  const auto* command = std::get_if<CommandWork>(&spec.work);
  if (command == nullptr) return "";
  return command->log.empty() ? log_of(job) : with_job_id(command->log, job);
}

std::string BatchRecorder::hook_marker(JobId job, bool of_sweep) const {
  return path_under(folder_.hook_markers(), fingerprints_.of(job) + (of_sweep ? ".sweep" : ""));
}

void BatchRecorder::add(JobId first, const Submission& submission,
                        const std::vector<std::size_t>& order) {
  fingerprints_.add(submission, order);
  for (JobId job = first; const JobSpec& spec : submission.jobs) {
    const auto* work = std::get_if<CommandWork>(&spec.work);
    if (work != nullptr && work->runs_snapshot())
      stamps_at_submission_[job] = stamps_.at_start(files_named_by(spec));
    ++job;
  }
  desk_->post(
      JobsAdded{first, {.jobs = submission.jobs, .groups = submission.groups}, microseconds_now()});
}

void BatchRecorder::inherit(JobId job, const JobReport& earlier) {
  inherited_[job] = &earlier;
  if (earlier.state == JobState::succeeded) ++inherited_successes_;
  auto attempt = std::make_unique<AttemptRecord>(AttemptRecord{
      .number = earlier.state == JobState::succeeded ? std::max(earlier.attempts, 1U) : 0,
      .state = earlier.state,
      .reason = earlier.reason,
      .started_at = earlier.started_at,
      .devices = earlier.devices,
      .host = earlier.host});
  attempt->finished_at = earlier.finished_at;
  dispatcher_->jobs().apply(OutcomeInherited{job, std::move(attempt)});
}

void BatchRecorder::forget_hooks_of_unfinished(JobId first, const Submission& submission) const {
  const JobQueue& queue = dispatcher_->queue();
  for (JobId job = first; const JobSpec& spec : submission.jobs) {
    if (!spec.on_end.command.empty() && queue.is_unfinished(job))
      unlink(hook_marker(job, false).c_str());
    ++job;
  }
  for (const JobGroup& group : submission.groups) {
    const JobRange jobs{first, {first.value + group.size - 1}};
    if (!group.terms.on_end.command.empty() && !queue.unfinished_within({jobs}).empty())
      unlink(hook_marker(jobs.last, true).c_str());
    first.value += group.size;
  }
}

std::string BatchRecorder::take_stamps(JobId job, const JobSpec& spec) {
  const auto before = stamps_at_start_.extract(job);
  return before ? stamps_.at_end(files_named_by(spec), before.mapped()) : "";
}

BatchIdentity BatchRecorder::on_start(const JobDescription& job) {
  InputStamps::Stamps& stamps = stamps_at_start_[job.id] =
      stamps_.at_start(files_named_by(job.spec));
  // A snapshot has the files of its submission, and these may be newer.
  if (const auto frozen = stamps_at_submission_.find(job.id);
      frozen != stamps_at_submission_.end()) {
    for (const auto& [number, stamp] : frozen->second) stamps[number] = stamp;
  }
  return {.job = job.id,
          .log = log_of(job.id, job.spec),
          .result_file = result_file_beside(log_of(job.id))};
}

void BatchRecorder::on_change(const JobChange& change) {
  Changed& changed = changed_[change.job];
  changed.has_ended_or_is_back |= is_finished(change.status.state) || is_finished(change.from);
  if (is_finished(change.from)) {
    inherited_.erase(change.job);
    cancelled_by_user_.erase(change.job);
    unlink(hook_marker(change.job, false).c_str());
    unlink(hook_marker(dispatcher_->store().groups().of(change.job).jobs.last, true).c_str());
  }
  if (const AttemptRecord* attempt = change.attempt.get();
      attempt != nullptr && is_finished(attempt->state)) {
    changed.ended_attempts.push_back({.number = attempt->number,
                                      .state = attempt->state,
                                      .reason = attempt->reason,
                                      .started_at = attempt->started_at,
                                      .finished_at = attempt->finished_at,
                                      .devices = attempt->devices,
                                      .peak_memory = attempt->peak_memory,
                                      .host = attempt->host,
                                      .code = attempt->code ? attempt->code->id : ""});
  }
}

void BatchRecorder::note_action(const JobRanges& jobs, Journal::Action action) {
  for (const JobRange& range : jobs) {
    for (JobId job = range.first; job <= range.last; ++job) {
      JobReport report = dispatcher_->jobs().ledger().job(job).report();
      if (action == Journal::Action::cancelled) cancelled_by_user_.insert(job);
      // One that has ended gets its line with the other changes.
      if (is_finished(report.state)) continue;
      report.state = action == Journal::Action::cancelled ? JobState::cancelled : JobState::queued;
      journal_->record(fingerprints_.of(job), {.report = std::move(report), .action = action});
    }
  }
}

void BatchRecorder::note_new_terms(const JobRanges& jobs) {
  for (const JobRange& range : jobs) {
    for (JobId job = range.first; job <= range.last; ++job) {
      const std::vector<SweepRow> sweep = dispatcher_->store().groups().sweeps_within({job, job});
      desk_->post(JobEdited{job, dispatcher_->store().spec(job),
                            sweep.empty() ? SweepTerms{} : sweep[0].terms});
    }
  }
}

void BatchRecorder::on_offspring(JobId parent, bool is_done) {
  flush();
  if (!is_done) {
    withheld_[parent];
  } else if (const auto held = withheld_.extract(parent); held && held.mapped()) {
    journal_->record(fingerprints_.of(parent), *held.mapped());
  }
}

void BatchRecorder::flush() {
  dispatcher_->jobs().take_changes();
  for (auto& [job, changed] : std::exchange(changed_, {})) write(job, std::move(changed));
}

void BatchRecorder::write(JobId job, Changed changed) {
  JobReport report = dispatcher_->jobs().ledger().job(job).report();
  if (const auto earlier = inherited_.find(job); earlier != inherited_.end()) {
    const std::vector<std::string> hook_warnings = std::move(report.warnings);
    report = *earlier->second;
    report.id = job;
    report.warnings = hook_warnings;
  } else {
    const JobSpec spec = report.attempts > 0 ? dispatcher_->store().spec(job) : JobSpec{};
    report.log = log_of(job, spec);
    if (!report.log.empty()) report.result_file = result_file_beside(log_of(job));
    const bool is_cancelled =
        report.state == JobState::cancelled && cancelled_by_user_.contains(job);
    if (changed.has_ended_or_is_back) {
      Journal::Outcome outcome{
          report, is_cancelled ? Journal::Action::cancelled : Journal::Action::none,
          is_finished(report.state) && report.attempts > 0 ? take_stamps(job, spec) : ""};
      if (report.state == JobState::succeeded && withheld_.contains(job)) {
        withheld_[job] = std::move(outcome);
      } else {
        journal_->record(fingerprints_.of(job), outcome);
      }
    }
  }
  report.name.clear();
  if (changed.ended_attempts.empty()) desk_->post(JobChanged{report});
  for (AttemptReport& attempt : changed.ended_attempts)
    desk_->post(JobChanged{report, std::move(attempt)});
}

}  // namespace gpuherd
