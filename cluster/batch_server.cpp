#include "gpuherd/cluster/batch_server.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/jobfile/command_checks.hpp"
#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"
#include "gpuherd/scheduler/explain.hpp"

namespace gpuherd {
namespace {

Setup setup_of_head(const StateFolder& folder, const std::string& record) {
  Setup setup{.folder = folder,
              .settings = load_settings(StateFolder::from_environment().settings()),
              .is_temporary = true,
              .is_head = true,
              .lasting_folder = record};
  // The record has all jobs of the batch, and all their logs.
  setup.settings.history_jobs = setup.settings.all_logs_size = INT64_MAX;
  folder.prepare();
  return setup;
}

}  // namespace

BatchServer::BatchServer(EventLoop& loop, const StateFolder& folder,
                         const std::map<NodeId, NodeOffer>& nodes, const BatchOptions& options,
                         Submitter submitter, Send send)
    : setup_(setup_of_head(folder, options.record_folder)),
      recorder_({options.record_folder}),
      dispatcher_(setup_, loop, surroundings()),
      admission_(dispatcher_, recorder_, std::move(submitter)),
      nodes_(
          dispatcher_.jobs().scheduler(), dispatcher_.jobs(),
          {.send = std::move(send),
           .on_start =
               [this](const JobDescription& job) {
                 BatchIdentity identity = recorder_.on_start(job);
                 identity.code_store = setup_.code_store();
                 return identity;
               },
           .has_own_submitter = [this](JobId job) { return admission_.has_own_submitter(job); }}) {
  recorder_.connect(dispatcher_);
  for (const auto& [id, offer] : nodes) nodes_.add_node(id, offer, EventLoop::now());
  Submission submission = load_job_file(options.job_file);
  std::ranges::for_each(submission.warnings, options.on_notice);
  std::ranges::for_each(check_commands(submission.jobs, Environment::current()), options.on_notice);
  admission_.begin(std::move(submission), options);
}

Dispatcher::Surroundings BatchServer::surroundings() {
  Dispatcher::Surroundings around = recorder_.surroundings();
  around.remote_runner = [this]() -> Runner& { return nodes_; };
  return around;
}

void BatchServer::refuse_what_would_not_last(const JobRanges& jobs, const JobEdit& edit) {
  for (const JobRange& range : jobs) {
    for (JobId job = range.first; job <= range.last; ++job) {
      const JobSpec before = dispatcher_.store().spec(job);
      JobSpec after = before;
      edit.apply_to(after);
      if (does_the_same(before, after) && before.after == after.after &&
          before.after_any == after.after_any)
        continue;
      fail(
          "that would change what job {} does or waits for, and --resume goes by the job file; "
          "cancel it, and submit another",
          job.value);
    }
  }
}

void BatchServer::prepare_edit(const JobRanges& jobs, JobEdit& edit) {
  refuse_what_would_not_last(jobs, edit);
  edit.pins = dispatcher_.pinner().pin_now(dispatcher_.pinner().wanted_by(edit, jobs));
}

Reply BatchServer::answer(Request request) {
  const auto existing = [&](const JobRanges& jobs) {
    return without(dispatcher_.tidy(jobs),
                   {{{}, {}}, {dispatcher_.store().next_id(), kAllJobs.last}});
  };
  JobRanges jobs;
  if (auto* submit = std::get_if<Submit>(&request)) {
    if (submit->foreground) fail("a job that is added to a batch cannot run in the foreground");
    check_shape(*submit);
    jobs = {admission_.add(std::move(*submit))};
  } else if (const auto* cancel = std::get_if<Cancel>(&request)) {
    jobs = run_to_end(dispatcher_, dispatcher_.cancel(existing(cancel->jobs), cancel->only_queued));
    recorder_.note_action(jobs, Journal::Action::cancelled);
  } else if (const auto* finish = std::get_if<FinishJobs>(&request)) {
    jobs = run_to_end(dispatcher_, dispatcher_.finish(existing(finish->jobs)));
  } else if (const auto* hold = std::get_if<SetHeld>(&request)) {
    jobs = run_to_end(dispatcher_, dispatcher_.set_held(existing(hold->jobs), hold->held));
    recorder_.note_action(jobs, hold->held ? Journal::Action::held : Journal::Action::released);
  } else if (auto* update = std::get_if<Update>(&request)) {
    update->jobs = existing(update->jobs);
    prepare_edit(update->jobs, update->edit);
    jobs = run_to_end(dispatcher_, dispatcher_.update(std::move(*update)));
    recorder_.note_new_terms(jobs);
  } else if (auto* retry = std::get_if<Retry>(&request)) {
    retry->jobs = existing(retry->jobs);
    if (retry->edit) prepare_edit(retry->jobs, *retry->edit);
    jobs = run_to_end(dispatcher_, dispatcher_.retry(std::move(*retry)));
    recorder_.note_new_terms(jobs);
  } else {
    fail(
        "the jobs of a cluster's batch can only be added, cancelled, finished, held, released, "
        "updated and "
        "retried");
  }
  return Affected{std::move(jobs)};
}

void BatchServer::advance() {
  bool has_answered = false;
  recorder_.desk().serve([&](Request request) {
    has_answered = true;
    return answer(std::move(request));
  });
  nodes_.end_rests(EventLoop::now());
  dispatcher_.advance_requests();
  dispatcher_.settle();
  dispatcher_.tidy_store([] { return JobRanges(); });
  recorder_.flush();
  // A change is on the disk before it is confirmed.
  recorder_.journal().sync(has_answered || dispatcher_.queue().unfinished_jobs() == 0);
  if (recorder_.desk().is_pulse_due()) recorder_.desk().publish(pulse());
}

void BatchServer::end() {
  recorder_.flush();
  recorder_.journal().sync(true);
  BatchPulse last = pulse();
  last.has_ended = true;
  recorder_.desk().publish(std::move(last));
}

std::string BatchServer::why_stuck() const {
  const JobQueue& queue = dispatcher_.queue();
  const Scheduler& scheduler = queue.scheduler();
  if (!queue.jobs().running().empty() || dispatcher_.has_end_hooks() ||
      queue.waiting().next_deadline() != Time::max())
    return "";
  std::string why;
  for (const auto& [work, job] : queue.jobs().all()) {
    if (job.is<phase::Blocked, phase::InDoubt, phase::Throttled, phase::AwaitingPath>()) continue;
    if (!job.is<phase::Pending>()) return "";
    try {
      const auto has_time = [&, limit = job.terms.request.limit](const auto& match) {
        return limit == Seconds::max() ||
               limit <= scheduler.node(match.first).spec().ends_at - scheduler.now();
      };
      if (std::ranges::any_of(matching_nodes(scheduler, job.terms.request), has_time)) return "";
      why = fmt::format("the `timeout` of job {} does not fit the time that is left", job.id.value);
    } catch (const Error& error) {
      why = fmt::format("job {}: {}", job.id.value, error.what());
    }
  }
  return why;
}

BatchPulse BatchServer::pulse() const {
  constexpr std::size_t kMostExplained = 500;
  const JobQueue& queue = dispatcher_.queue();
  BatchPulse pulse;
  for (const auto& [id, node] : queue.scheduler().nodes()) {
    if (id == kLocalNode) continue;
    const NodeStatus& told = nodes_.status_of(id);
    const auto is_there = [&, node_id = id](JobId job) {
      return queue.jobs().running().contains(job) && queue.jobs().find(job)->node == node_id;
    };
    for (DeviceIndex device = 0; device < node.device_count(); ++device) {
      const DeviceStatus booked = dispatcher_.reports().device_status(node, device);
      const auto seen =
          std::ranges::find(told.devices, booked.device.id,
                            [](const DeviceStatus& status) { return status.device.id; });
      DeviceStatus& status =
          pulse.devices.emplace_back(seen != told.devices.end() ? *seen : booked);
      status.host = booked.host;
      if (!booked.set_aside.empty()) status.set_aside = booked.set_aside;
      std::erase_if(status.jobs, std::not_fn(is_there));
      for (DeviceView& view : status.device.views) view.properties.clear();
    }
    std::ranges::copy_if(told.jobs, std::back_inserter(pulse.unfinished), is_there, &JobReport::id);
  }
  Turns turns = dispatcher_.reports().forecast();
  for (const JobRange& range : queue.unfinished_within({kAllJobs})) {
    for (JobId job = range.first; job <= range.last && turns.size() < kMostExplained; ++job) {
      if (queue.is_waiting(job)) turns.try_emplace(job);
    }
  }
  for (const auto& [job, turn] : turns)
    pulse.unfinished.push_back({.id = job,
                                .reason = why_waiting(queue, job),
                                .place = turn.place,
                                .expected_start = turn.expected_start});
  return pulse;
}

}  // namespace gpuherd
