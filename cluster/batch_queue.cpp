#include "gpuherd/cluster/batch_queue.hpp"

#include <algorithm>
#include <ctime>

#include <fmt/chrono.h>

#include "gpuherd/cluster/node_demand.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

Moment now() {
  return {std::chrono::steady_clock::now().time_since_epoch(), microseconds_now()};
}

// For the names of logs: a job's position may change between runs, and must not lead it to another
// job's log.
std::string name_of_this_run() {
  const std::time_t time = std::time(nullptr);
  std::tm local{};
  return fmt::format("{:%Y%m%d-%H%M%S}", *localtime_r(&time, &local));
}

// What rank 0 sees to is not for the node's own queue.
JobSpec as_for_node(JobSpec spec, const NodeOffer& node) {
  const std::vector<const Device*> devices = devices_for(node, spec);
  if (!spec.devices.empty() || devices.size() < node.devices.size()) {
    spec.devices.resize(devices.size());
    std::ranges::transform(devices, spec.devices.begin(), &Device::identity);
  }
  return {.name = spec.name,
          .work = std::move(spec.work),
          .devices = spec.devices,
          .priority = spec.priority,
          .timeout = spec.timeout};
}

}  // namespace

BatchQueue::BatchQueue(Submission submission, std::vector<NodeOffer> nodes,
                       const BatchOptions& options, Submitter submitter, Send send)
    : nodes_(std::move(nodes)),
      options_(options),
      folder_{options.record_folder},
      send_(std::move(send)),
      hooks_(std::move(submitter)),
      run_name_(name_of_this_run()),
      log_size_(load_settings(StateFolder::from_environment().settings()).log_size) {
  NodesJoined joined;
  for (const NodeOffer& node : nodes_) {
    joined.nodes.push_back({node.devices.size(), node.cpus});
    NodeStatus& status = node_status_.emplace_back();
    for (const Device& device : node.devices) status.devices.push_back({device});
  }
  apply(std::move(joined));
  const std::vector<const NodeDemand*> demands = weigh(submission);

  journal_.emplace(folder_, options.resume);
  desk_.emplace(folder_);
  admit(std::move(submission), demands, Source::file);
  add_earlier_additions();
  if (options.resume) {
    options.on_notice(fmt::format("resuming: {} done already; {} changed since",
                                  counted(tally()[JobState::succeeded], "job"),
                                  with_commas(journal_->outdated(fingerprints_.all()))));
  }
}

void BatchQueue::apply(Event event) {
  queue_.apply(std::move(event), now());
}

KernelSources BatchQueue::kernels_of(const JobSpec& job) const {
  KernelSources sources;
  if (const auto* work = std::get_if<KernelWork>(&job.work)) {
    for (const std::string& id : work->kernels()) {
      if (const auto known = kernels_.find(id); known != kernels_.end()) sources.insert(*known);
    }
  }
  return sources;
}

void BatchQueue::assign(JobId job, std::uint32_t attempt, const Start& order) {
  const std::size_t node = order.devices[0];
  JobSpec spec = as_for_node(jobs_.spec(job), nodes_[node]);
  JobReport started{.id = job,
                    .state = JobState::running,
                    .attempts = attempt,
                    .started_at = microseconds_now(),
                    .host = nodes_[node].host};
  if (auto* command = std::get_if<CommandWork>(&spec.work)) {
    command->log = with_job_id(command->log, job);
    started.log = command->log.empty()
                      ? fmt::format("{}/{}.{}.log", folder_.logs(), job.value, run_name_)
                      : command->log;
    command->on_behalf_of = {job, attempt, started.log};
    // To its node each job is a submission, so a group says which may share a warm process.
    const std::string group = jobs_.spec(job).group;
    spec.group = fmt::format(
        "calls {:x} {:x}",
        group.empty() ? jobs_.group_of(job).jobs.first.value : std::hash<std::string>()(group),
        std::bit_cast<std::uint64_t>(order.fresh_since));
    if (!command->call) spec.group.clear();
  }
  post({std::move(started)});
  node_of_[job] = node;

  const std::vector<std::uint32_t>& weights = demand_of_[job.value - 1]->weights;
  Assignment assignment{job,
                        {.groups = {{jobs_.group_of(job).name, 1}}},
                        weights.size() - std::ranges::count(weights, 0) > 1};
  for (const auto& [id, source] : kernels_of(spec))
    assignment.submission.kernels.push_back(*source);
  assignment.submission.jobs.push_back(std::move(spec));
  send_(node, std::move(assignment));
}

void BatchQueue::on_report(std::size_t node, JobReport report) {
  note_changes();
  const JobId job = report.id;
  node_of_.erase(job);
  report.attempts = jobs_.state(job).attempts;
  report.log = jobs_.state(job).log;
  report.host = report.state == JobState::queued ? "" : nodes_[node].host;
  report.name = report.description = "";
  if (report.state == JobState::succeeded)
    latest_time_[jobs_.group_of(job).jobs.first] =
        std::chrono::microseconds(report.finished_at - report.started_at);

  JobChanged news{report};
  if (report.state != JobState::queued) news.ended_attempt = latest_attempt(report);
  apply(AttemptEnded{{WorkId{job.value}, report.attempts}, report.state, report.reason});
  for (const JobChange& change : queue_.take_changes())
    note(change, change.job == job ? news : JobChanged{jobs_.state(change.job)});
}

void BatchQueue::post(JobChanged news) {
  desk_->post(news);
  jobs_.apply(std::move(news));
}

void BatchQueue::note_changes() {
  for (const JobChange& change : queue_.take_changes()) note(change, {jobs_.state(change.job)});
}

void BatchQueue::note(const JobChange& change, JobChanged news) {
  const JobId job = change.job;
  const JobStatus& status = change.status;
  JobReport& report = news.report;
  std::tie(report.state, report.attempts, report.reason, report.held) =
      std::tie(status.state, status.attempts, status.reason, status.held);
  if (!news.ended_attempt) report.finished_at = status.finished_at;
  post(std::move(news));
  if (!is_finished(status.state)) return;

  journal_->record(fingerprints_.of(job), jobs_.report(job));
  if (status.state != JobState::succeeded) unsuccessful_.insert(job);
  if (change.calls_own_hook) call_hook(jobs_.spec(job).on_end, {job, job}, false);
  if (change.ended_sweep != JobId{})
    call_hook(jobs_.group_of(job).terms.on_end, jobs_.group_of(job).jobs, true);
}

std::string BatchQueue::hook_marker(JobId job, bool of_sweep) const {
  return path_under(folder_.hook_markers(), fingerprints_.of(job) + (of_sweep ? ".sweep" : ""));
}

void BatchQueue::call_hook(const EndHook& hook, JobRange jobs, bool of_sweep) {
  EndHookCall call{hook, jobs, jobs_.group_of(jobs.first).name};
  call.marker = hook_marker(jobs.last, of_sweep);
  if (file_exists(call.marker)) return;
  for (JobId job = jobs.first; job <= jobs.last; ++job) ++call.tally[jobs_.state(job).state];
  if (jobs.size() == 1) call.name = call.only_job.emplace(jobs_.report(jobs.first)).name;
  call.log = fmt::format("{}/{}.{}.on_end.log", folder_.logs(), jobs.last.value, run_name_);
  call.most_log_bytes = log_size_;
  hooks_.add(std::move(call));
}

JobRanges BatchQueue::tell_queue(const JobRanges& jobs,
                                 const std::function<std::optional<Event>(JobId)>& event_for) {
  std::vector<JobId> told;
  for (const JobRange& range : queue_.unfinished_within(jobs_.existing(jobs))) {
    for (JobId job = range.first; job <= range.last; ++job) {
      std::optional<Event> event = event_for(job);
      if (!event) continue;
      apply(std::move(*event));
      told.push_back(job);
    }
  }
  return to_ranges(told);
}

Reply BatchQueue::answer(Request request) {
  note_changes();
  if (auto* submit = std::get_if<Submit>(&request)) {
    if (submit->foreground) fail("a job that is added to a batch cannot run in the foreground");
    check_shape(*submit);
    return Affected{{add({jobs_.next_id(), std::move(submit->submission)}, true)}};
  }
  if (const auto* cancel = std::get_if<Cancel>(&request)) {
    return Affected{tell_queue(cancel->jobs, [&](JobId job) -> std::optional<Event> {
      if (cancel->only_queued && !queue_.is_waiting(job)) return std::nullopt;
      return Cancelled{WorkId{job.value}, std::string(kCancelledByUser)};
    })};
  }
  const auto* hold = std::get_if<SetHeld>(&request);
  if (hold == nullptr)
    fail("this batch does not know that request; it runs another version of gpuherd");
  return Affected{tell_queue(hold->jobs, [&](JobId job) -> std::optional<Event> {
    if (!queue_.is_waiting(job) || queue_.is_held(job) == hold->held) return std::nullopt;
    JobReport report = jobs_.report(job);
    report.reason = hold->held ? kHeldByUser : kReleasedByUser;
    journal_->record(fingerprints_.of(job), report);
    return HeldByUser{job, hold->held};
  })};
}

void BatchQueue::advance() {
  bool has_answered = false;
  desk_->serve([&](Request request) {
    has_answered = true;
    return answer(std::move(request));
  });
  Effects effects;
  queue_.decide(now(), effects);
  note_changes();
  for (const auto& effect : effects.at_once) {
    const auto node = node_of_.find(std::get<JobEffect>(effect).job);
    if (node != node_of_.end()) send_(node->second, Recall{node->first});
  }
  for (const JobEffect& effect : effects.once_stored)
    assign(effect.job, effect.attempt.number, std::get<Start>(effect.action));

  // A change is on the disk before it is confirmed, and an outcome before its `on_end` tells of it.
  journal_->sync(has_answered || tally().unfinished() == 0 || !hooks_.is_idle());
  for (BatchHooks::Warning& warning : hooks_.advance()) {
    JobChanged news{jobs_.state(warning.job)};
    news.report.warnings.push_back(std::move(warning.text));
    post(std::move(news));
  }
  if (desk_->is_pulse_due()) desk_->publish(pulse());
}

void BatchQueue::end() {
  journal_->sync(true);
  BatchPulse last = pulse();
  last.has_ended = true;
  desk_->publish(std::move(last));
}

std::optional<Seconds> BatchQueue::usual_time(JobId job) const {
  const auto known = latest_time_.find(jobs_.group_of(job).jobs.first);
  return known != latest_time_.end() ? std::optional(known->second) : std::nullopt;
}

BatchPulse BatchQueue::pulse() const {
  constexpr std::size_t kMostExplained = 500;
  BatchPulse pulse;
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    const auto is_there = [&](JobId job) {
      return node_of_.contains(job) && node_of_.at(job) == node;
    };
    for (DeviceStatus status : node_status_[node].devices) {
      status.host = nodes_[node].host;
      std::erase_if(status.jobs, std::not_fn(is_there));
      for (DeviceView& view : status.device.views) view.properties.clear();
      pulse.devices.push_back(std::move(status));
    }
    std::ranges::copy_if(node_status_[node].jobs, std::back_inserter(pulse.unfinished), is_there,
                         &JobReport::id);
  }

  std::vector<JobId> running;
  running.reserve(node_of_.size());
  for (const auto& [job, node] : node_of_) running.push_back(job);
  auto turns =
      queue_.forecast(running, [&](JobId job) { return usual_time(job); }, microseconds_now());
  for (const JobRange& range : queue_.unfinished_within({{{1}, jobs_.next_id()}})) {
    for (JobId job = range.first; job <= range.last && turns.size() < kMostExplained; ++job) {
      if (queue_.is_waiting(job)) turns.try_emplace(job);
    }
  }
  for (const auto& [job, turn] : turns)
    pulse.unfinished.push_back({.id = job,
                                .reason = queue_.why_waiting(job),
                                .place = turn.place,
                                .expected_start = turn.expected_start});
  return pulse;
}

}  // namespace gpuherd
