#include "gpuherd/dispatcher/command_jobs.hpp"

#include <algorithm>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/jobfile/shell_call.hpp"
#include "gpuherd/common/jobs/command_outcome.hpp"
#include "gpuherd/common/jobs/job_environment.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

using Cause = CommandEnded::Cause;

constexpr Seconds kPauseAfterProblem{1};

}  // namespace

CommandJobs::CommandJobs(const Core& core, History& history)
    : core_(core),
      history_(history),
      keepers_(core, [this](Attempt attempt, const auto& outcome) { on_ended(attempt, outcome); }),
      problem_timer_(core.loop) {}

void CommandJobs::start(const StartCommand& order) {
  const Attempt attempt{order.job, order.attempt};
  JobRecord& record = begin_attempt(core_.ledger, attempt);
  record.boot = core_.site.boot;
  for (const DeviceIndex device : order.devices)
    record.report.devices.push_back(core_.site.devices[device].id);
  try {
    const JobSpec spec = core_.store.spec(order.job);
    RunCommand command = prepare(order, spec);
    running_[order.job] = {attempt, 0, order.devices, std::get<CommandWork>(spec.work).memory};
    core_.ledger.after_commit([this, attempt, command = std::move(command)]() mutable {
      hand_over(attempt, std::move(command));
    });
  } catch (const Error& error) {
    core_.scheduler.on_attempt_ended(attempt, JobState::failed, error.what());
  }
}

RunCommand CommandJobs::prepare(const StartCommand& order, const JobSpec& spec) const {
  const Site& site = core_.site;
  const auto& work = std::get<CommandWork>(spec.work);
  const std::shared_ptr<const SubmissionRecord> origin = core_.store.submission_of(order.job);

  Environment environment = origin->submitter.environment;
  environment.set("PWD", work.folder);
  for (const std::string& entry : work.variables.entries) {
    const std::size_t equals = entry.find('=');
    environment.set(entry.substr(0, equals), entry.substr(equals + 1));
  }
  std::vector<const Device*> devices;
  std::vector<std::string> ids;
  ids.reserve(order.devices.size());
  for (const DeviceIndex device : order.devices)
    ids.push_back(devices.emplace_back(&site.devices[device])->id);
  show_only(environment, devices, site.settings.device_uuids);

  environment.set("GPUHERD_DEVICES", join(ids, ","));
  const BatchIdentity identity = work.on_behalf_of.value_or(
      BatchIdentity{order.job, order.attempt, site.folder.log_of(order.job)});
  mark_as_job(environment, origin->submitter.environment, site.folder, identity.job,
              identity.attempt);
  ShellCall call = call_for(work);
  return {.attempt = {order.job, order.attempt},
          .arguments = std::move(call.arguments),
          .environment = std::move(environment),
          .folder = work.folder,
          .umask = origin->submitter.umask,
          .log = identity.log,
          .most_log_bytes = site.settings.log_size,
          .timeout = spec.timeout,
          .kill_grace = site.settings.kill_grace,
          .limits = origin->submitter.limits.value_or(site.inherited_limits),
          .awaits_leftovers = call.awaits_leftovers};
}

void CommandJobs::hand_over(Attempt attempt, RunCommand command) {
  const auto tenant = running_.find(attempt.job);
  if (tenant == running_.end() || tenant->second.attempt != attempt ||
      tenant->second.keeper_pid != 0)
    return;
  std::vector<int> streams;
  if (const auto attached = streams_.find(attempt.job); attached != streams_.end()) {
    for (const Fd& stream : attached->second) streams.push_back(stream.get());
    command.log.clear();
  } else if (!command.environment.get("PYTHONUNBUFFERED")) {
    // Or its prints would appear in blocks, and the last block be lost in a cancel.
    command.environment.set("PYTHONUNBUFFERED", "1");
  }
  try {
    tenant->second.keeper_pid = keepers_.run(std::move(command), streams);
  } catch (const Error& error) {
    postpone(attempt, error.what());
  }
}

void CommandJobs::stop(JobId job) {
  const auto tenant = running_.find(job);
  if (tenant == running_.end()) return;
  // Without a keeper yet, it is still waiting for a commit.
  tenant->second.keeper_pid == 0 ? postpone(tenant->second.attempt, "")
                                 : keepers_.end(tenant->second.attempt);
}

void CommandJobs::take_over(std::vector<Tenant> commands, bool rebooted) {
  std::vector<Attempt> attempts(commands.size());
  std::ranges::transform(commands, attempts.begin(), &Tenant::attempt);
  const std::vector<pid_t> pids = keepers_.take_over(attempts, rebooted);
  for (std::size_t i = 0; i < commands.size(); ++i) {
    commands[i].keeper_pid = pids[i];
    if (pids[i] != 0) running_[attempts[i].job] = std::move(commands[i]);
  }
}

void CommandJobs::postpone(Attempt attempt, const std::string& problem) {
  running_.erase(attempt.job);
  JobReport& report = core_.ledger.edit(attempt.job).report;
  report.attempts = attempt.number - 1;
  report.started_at = 0;
  report.devices.clear();
  core_.scheduler.on_attempt_void(attempt);
  if (problem.empty()) return;
  if (problem != problem_) log("commands are on hold: {}", problem);
  problem_ = problem;
  problem_timer_.set(kPauseAfterProblem, [this] { problem_.clear(); });
}

void CommandJobs::on_ended(Attempt attempt, const std::optional<CommandEnded>& outcome) {
  if (outcome && outcome->cause == Cause::postponed) return postpone(attempt, outcome->problem);
  running_.erase(attempt.job);
  JobRecord& record = core_.ledger.edit(attempt.job);
  if (outcome) history_.on_log_grown(record, outcome->log_bytes);
  Verdict verdict = judge_attempt(outcome, record.report);
  core_.scheduler.on_attempt_ended(attempt, verdict.state, std::move(verdict.reason));
}

}  // namespace gpuherd
