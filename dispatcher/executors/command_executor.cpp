#include "gpuherd/dispatcher/executors/command_executor.hpp"

#include <algorithm>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/jobs/command_outcome.hpp"
#include "gpuherd/common/jobs/job_environment.hpp"
#include "gpuherd/common/shell/shell_call.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

using Cause = CommandEnded::Cause;

constexpr Seconds kPauseAfterProblem{1};

}  // namespace

CommandExecutor::CommandExecutor(const Setup& setup, EventLoop& loop, EventSink& events)
    : setup_(setup),
      events_(events),
      keepers_(setup, loop, events,
               [this](Attempt attempt, const auto& outcome) { on_ended(attempt, outcome); }),
      hold_timer_(loop) {}

void CommandExecutor::start(AttemptId attempt, const Start& order, JobDescription job) {
  RunCommand command = prepare({job.id, attempt.number}, order, job);
  std::vector<int> streams;
  if (const auto caller = callers_.find(job.id); caller != callers_.end()) {
    for (const Fd& stream : caller->second.streams) streams.push_back(stream.get());
    command.log.clear();
    command.caller_pid = caller->second.pid;
  } else if (!command.environment.get("PYTHONUNBUFFERED")) {
    // Or its prints would appear in blocks, and the last block be lost in a cancel.
    command.environment.set("PYTHONUNBUFFERED", "1");
  }
  try {
    const pid_t keeper = keepers_.run(std::move(command), streams);
    running_[job.id] = {{job.id, attempt.number},
                        keeper,
                        order.devices,
                        std::get<CommandWork>(job.spec.work).memory,
                        attempt.work};
  } catch (const Error& error) {
    events_.report(AttemptEnded{attempt, JobState::queued});
    hold_commands(error.what());
  }
}

void CommandExecutor::resume(AttemptId attempt, const Resume& order, JobDescription job) {
  const Attempt named{job.id, attempt.number};
  const KeeperRecord wanted{.attempt = named,
                            .job_key = job_key(job.id, job.origin->token),
                            .devices = ids_of(order.devices)};
  running_[job.id] = {named, keepers_.take_over(wanted, job.spec.timeout, order.rebooted),
                      order.devices, std::get<CommandWork>(job.spec.work).memory, attempt.work};
}

std::vector<std::string> CommandExecutor::ids_of(const std::vector<DeviceIndex>& devices) const {
  std::vector<std::string> ids(devices.size());
  std::ranges::transform(devices, ids.begin(),
                         [&](DeviceIndex device) { return setup_.devices[device].id; });
  return ids;
}

RunCommand CommandExecutor::prepare(Attempt attempt, const Start& order,
                                    const JobDescription& job) const {
  const Setup& setup = setup_;
  const JobSpec& spec = job.spec;
  const auto& work = std::get<CommandWork>(spec.work);
  const SubmissionRecord* origin = job.origin.get();
  Environment environment = origin->submitter.environment;
  environment.set("PWD", work.folder);
  for (const std::string& entry : work.variables.entries) {
    const std::size_t equals = entry.find('=');
    environment.set(entry.substr(0, equals), entry.substr(equals + 1));
  }
  std::vector<const Device*> devices(order.devices.size());
  std::ranges::transform(order.devices, devices.begin(),
                         [&](DeviceIndex device) { return &setup.devices[device]; });
  show_only(environment, devices, setup.settings.device_uuids);

  environment.set("GPUHERD_DEVICES", join(ids_of(order.devices), ","));
  const std::string key = job_key(job.id, origin->token);
  const BatchIdentity identity = work.on_behalf_of.value_or(
      BatchIdentity{job.id, attempt.number, setup.folder.log_of(job.id)});
  mark_as_job(environment, origin->submitter.environment, setup.folder, key, identity.job,
              identity.attempt);
  ShellCall call = call_for(work);
  return {.attempt = attempt,
          .arguments = std::move(call.arguments),
          .environment = std::move(environment),
          .folder = work.folder,
          .umask = origin->submitter.umask,
          .log = identity.log,
          .most_log_bytes = setup.settings.log_size,
          .timeout = spec.timeout,
          .kill_grace = setup.settings.kill_grace,
          .limits = origin->submitter.limits.value_or(setup.inherited_limits),
          .awaits_leftovers = call.awaits_leftovers,
          .job_key = key,
          .devices = ids_of(order.devices)};
}

void CommandExecutor::abort(AttemptId attempt) {
  const auto found = std::ranges::find(running_, attempt.work,
                                       [](const auto& entry) { return entry.second.work; });
  // Otherwise its start is still waiting for a commit, or it has just ended.
  found != running_.end() ? keepers_.end(found->second.attempt)
                          : events_.report(AttemptEnded{attempt, JobState::queued});
}

void CommandExecutor::hold_commands(const std::string& problem) {
  if (problem.empty()) return;
  if (std::exchange(logged_problem_, problem) != problem) log("commands are on hold: {}", problem);
  events_.report(HoldChanged{HoldChanged::Cause::shortage, problem});
  hold_timer_.set(kPauseAfterProblem,
                  [this] { events_.report(HoldChanged{HoldChanged::Cause::shortage, ""}); });
}

void CommandExecutor::on_ended(Attempt attempt, const std::optional<CommandEnded>& outcome) {
  const AttemptId id{running_.extract(attempt.job).mapped().work, attempt.number};
  if (outcome && outcome->cause == Cause::postponed) {
    events_.report(AttemptEnded{id, JobState::queued});
    return hold_commands(outcome->problem);
  }
  JobReport found;
  Verdict verdict = judge_attempt(outcome, found);
  events_.report(
      AttemptEnded{id,
                   verdict.state,
                   std::move(verdict.reason),
                   {found.finished_at, found.exit_code, found.signal, found.command_timed_out,
                    std::move(found.output_tail), std::move(found.warnings)},
                   outcome ? std::optional(outcome->log_bytes) : std::nullopt});
}

}  // namespace gpuherd
