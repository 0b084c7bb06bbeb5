#include "gpuherd/dispatcher/executors/command_executor.hpp"

#include <algorithm>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/command_outcome.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/jobs/shell_call.hpp"

namespace gpuherd {
namespace {

using Cause = CommandEnded::Cause;

constexpr Seconds kPauseAfterProblem{1};

// All that other users see of a job.
std::string public_name(const JobDescription& job) {
  return shortened(base_name(job.group_name), kMaxPublicNameBytes / 4);
}

}  // namespace

CommandExecutor::CommandExecutor(const Setup& setup, EventLoop& loop, EventSink& events,
                                 const GrantHandles& grants, Scale scale)
    : setup_(setup),
      events_(events),
      grants_(grants),
      scale_(std::move(scale)),
      keepers_(
          setup, loop, events,
          [this](Attempt attempt, const auto& outcome) { on_ended(attempt, outcome); },
          [this](WorkId holder) { on_vacated(holder); }),
      hold_timer_(loop) {}

void CommandExecutor::start(AttemptId attempt, const Start& order, JobDescription job) {
  Time process_since = EventLoop::now();
  bool is_stale = false;
  if (order.warm_process != WorkId{}) {
    const auto warm = warm_.find(order.warm_process);
    if (warm == warm_.end() || keepers_.warm_process_of(warm->second.keeper_pid) != warm->first)
      return events_.report(AttemptEnded{attempt, JobState::queued});
    is_stale = warm->second.process_since < order.fresh_since;
    if (!is_stale) process_since = warm->second.process_since;
    warm_.erase(warm);
  }
  auto& work = std::get<CommandWork>(job.spec.work);
  if (work.call && order.warm_process == WorkId{}) {
    if (std::string why = failing_inits_.admit(job, order.fresh_since); !why.empty())
      return events_.report(AttemptEnded{attempt, JobState::failed, std::move(why)});
  }
  fill_in_job_id(work, work.on_behalf_of ? work.on_behalf_of->job : job.id);
  RunCommand command = prepare({job.id, attempt.number}, order, job);
  if (command.call) command.call->needs_new_process = is_stale;
  std::vector<int> streams;
  const auto caller = callers_.find(job.id);
  if (caller != callers_.end()) {
    command.caller_pid = caller->second.pid;
    command.has_input = true;
    streams.push_back(caller->second.streams.at(0).get());
  }
  if (caller != callers_.end() && !command.log_is_users) {
    for (const Fd& stream : std::span(caller->second.streams).subspan(1))
      streams.push_back(stream.get());
    command.log.clear();
    command.has_terminal = caller->second.has_terminal;
  } else if (order.warm_process == WorkId{} && !command.environment.get("PYTHONUNBUFFERED")) {
    // Or its prints would appear in blocks, and the last block be lost in a cancel.
    command.environment.set("PYTHONUNBUFFERED", "1");
  }
  if (const auto pipe = grants_.find(order.grant); pipe != grants_.end()) {
    command.grant = order.grant;
    streams.push_back(pipe->second.get());
  }
  try {
    const pid_t keeper = keepers_.run(std::move(command), streams, order.warm_process);
    running_[job.id] = {
        {job.id, attempt.number}, keeper,       order.devices, order.memory, attempt.work,
        public_name(job),         process_since};
  } catch (const Error& error) {
    failing_inits_.on_ended(job.id, "", EventLoop::now());
    events_.report(AttemptEnded{attempt, JobState::queued});
    hold_commands(error.what());
  }
}

void CommandExecutor::resume(AttemptId attempt, const Resume& order, JobDescription job) {
  const Attempt named{job.id, attempt.number};
  const KeeperRecord wanted{.attempt = named,
                            .job_key = job_key(job.id, job.origin->token),
                            .devices = ids_of(order.devices)};
  const auto& work = std::get<CommandWork>(job.spec.work);
  const pid_t keeper = keepers_.take_over(
      wanted,
      {job.spec.timeout, work.call.has_value(), work.grace.value_or(setup_.settings.kill_grace)},
      order.rebooted);
  running_[job.id] = {named, keeper, order.devices, order.memory, attempt.work, public_name(job)};
  if (const GrantId grant = keepers_.grant_of(named); grant != GrantId{})
    events_.report(GrantFound{attempt, grant});
}

std::vector<std::string> CommandExecutor::ids_of(const std::vector<DeviceIndex>& devices) const {
  std::vector<std::string> ids(devices.size());
  std::ranges::transform(devices, ids.begin(),
                         [&](DeviceIndex device) { return setup_.devices[device].id; });
  return ids;
}

Environment CommandExecutor::environment_for(const Start& order, const JobDescription& job) const {
  const auto& work = std::get<CommandWork>(job.spec.work);
  Environment environment = job.origin->submitter.environment;
  environment.set("PWD", work.folder);
  environment.unset("GPUHERD_RESULT");
  if (!work.call) environment.set("GPUHERD_RESULT", setup_.folder.result_file_of(job.id));
  // Many libraries count the machine's cores, and not those that they may use.
  if (work.host.cpus > 0) environment.set("OMP_NUM_THREADS", std::to_string(work.host.cpus));
  environment.set_all(work.variables);
  std::vector<const Device*> devices(order.devices.size());
  std::ranges::transform(order.devices, devices.begin(),
                         [&](DeviceIndex device) { return &setup_.devices[device]; });
  show_only(environment, devices, setup_.settings.device_uuids);
  environment.set("GPUHERD_DEVICES", join(ids_of(order.devices), ","));
  mark_as_job(environment, job.origin->submitter.environment, setup_.folder);
  return environment;
}

RunCommand CommandExecutor::prepare(Attempt attempt, const Start& order,
                                    const JobDescription& job) const {
  const auto& work = std::get<CommandWork>(job.spec.work);
  const Submitter& submitter = job.origin->submitter;
  const BatchIdentity identity = work.on_behalf_of.value_or(
      BatchIdentity{job.id, attempt.number, setup_.folder.log_of(job.id)});
  RunCommand command{.attempt = attempt,
                     .log = work.log.empty() ? identity.log : with_job_id(work.log, identity.job),
                     .most_log_bytes = setup_.settings.log_size,
                     .timeout = job.spec.timeout,
                     .kill_grace = work.grace.value_or(setup_.settings.kill_grace),
                     .job_key = job_key(job.id, job.origin->token),
                     .devices = ids_of(order.devices),
                     .log_is_users = !work.log.empty(),
                     .result_file = setup_.folder.result_file_of(job.id),
                     .checkpoint_timeout = setup_.settings.checkpoint_timeout,
                     .flushes_log = !work.log.empty() && setup_.settings.fsync};
  // A node's state folder goes with its batch.
  if (work.on_behalf_of)
    command.kept_result_file = fmt::format("{}.{}.result", identity.log, identity.job.value);
  const bool is_warm = order.warm_process != WorkId{};
  if (work.call)
    command.call = {work.call->name(), work.call->kwargs, is_warm,
                    !work.on_behalf_of && work.log.empty()};
  if (!is_warm) {
    ShellCall call = work.call ? ShellCall{{work.arguments[0], helper_program("gpuherd-call"),
                                            work.call->source(), work.call->init}}
                               : call_for(work);
    command.arguments = std::move(call.arguments);
    command.awaits_leftovers = call.awaits_leftovers;
    command.environment = environment_for(order, job);
    command.environment.set_all(call.variables);
    command.folder = work.folder;
    command.umask = submitter.umask;
    command.limits = submitter.limits.value_or(setup_.inherited_limits);
    if (!order.cpus.empty()) command.limits.cpus = order.cpus;
  }
  name_attempt(command.environment, command.job_key, identity.job, identity.attempt);
  return command;
}

void CommandExecutor::abort(AttemptId attempt) {
  if (attempt.number == 0) {
    return warm_.contains(attempt.work) ? keepers_.end_warm_process(attempt.work)
                                        : on_vacated(attempt.work);
  }
  const auto found = std::ranges::find(running_, attempt.work,
                                       [](const auto& entry) { return entry.second.work; });
  // Otherwise its start is still waiting for a commit, or it has just ended.
  found != running_.end() ? keepers_.end(found->second.attempt)
                          : events_.report(AttemptEnded{attempt, JobState::queued});
}

void CommandExecutor::on_vacated(WorkId holder) {
  warm_.erase(holder);
  events_.report(DevicesOccupied{holder});
}

void CommandExecutor::hold_commands(const std::string& problem) {
  if (problem.empty()) return;
  if (std::exchange(logged_problem_, problem) != problem) log("commands are on hold: {}", problem);
  events_.report(HoldChanged{HoldChanged::Cause::shortage, problem});
  hold_timer_.set(kPauseAfterProblem,
                  [this] { events_.report(HoldChanged{HoldChanged::Cause::shortage, ""}); });
}

std::vector<std::int32_t> CommandExecutor::pool_owners() const {
  std::set<std::int32_t> owners;
  for (const auto& [job, caller] : callers_) {
    if (caller.owns_pool) owners.insert(caller.pid);
  }
  return {owners.begin(), owners.end()};
}

void CommandExecutor::on_ended(Attempt attempt, const std::optional<CommandEnded>& outcome) {
  RunningCommand command = std::move(running_.extract(attempt.job).mapped());
  bytes_leaving_.erase(attempt.job);
  const AttemptId id{command.work, attempt.number};
  // With less memory taken by others, it may get through.
  const bool init_failed =
      outcome && outcome->cause == Cause::init_failed && !outcome->log_tells_of_full_gpu;
  failing_inits_.on_ended(attempt.job, init_failed ? outcome->problem : "", EventLoop::now());
  if (outcome && outcome->cause == Cause::postponed) {
    events_.report(AttemptEnded{id, JobState::queued});
    return hold_commands(outcome->problem);
  }
  const WorkId warm =
      outcome && outcome->stays_warm ? keepers_.warm_process_of(command.keeper_pid) : WorkId{};
  if (warm != WorkId{}) warm_[warm] = std::move(command);

  JobReport found;
  Verdict verdict = judge_attempt(outcome, found);
  events_.report(AttemptEnded{
      id,
      verdict.state,
      std::move(verdict.reason),
      {found.finished_at, found.exit_code, found.signal, found.command_timed_out,
       std::move(found.output_tail), std::move(found.warnings), std::move(found.result)},
      outcome ? std::optional(outcome->log_bytes) : std::nullopt,
      warm,
      verdict.ran_out_of_memory,
      outcome && outcome->cause == Cause::broken});
}

}  // namespace gpuherd
