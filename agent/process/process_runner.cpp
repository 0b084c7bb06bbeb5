#include "gpuherd/agent/process/process_runner.hpp"

#include <algorithm>

#include "gpuherd/agent/process/keeper_orders.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/command_outcome.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {
namespace {

using Cause = CommandEnded::Cause;

constexpr Seconds kPauseAfterProblem{1};

// All that other users see of a job.
std::string public_name(const JobDescription& job) {
  return shortened(base_name(job.group_name), kMaxPublicNameBytes / 4);
}

}  // namespace

ProcessRunner::ProcessRunner(const Setup& setup, EventLoop& loop, EventSink& events,
                             Scheduler& scheduler, const GrantHandles& grants,
                             Suspender::BytesOnGpu bytes_on_gpu)
    : setup_(setup),
      events_(events),
      scheduler_(scheduler),
      grants_(grants),
      keepers_(
          setup, loop, events, scheduler,
          [this](Attempt attempt, const auto& outcome) { on_ended(attempt, outcome); },
          [this](AllocationId holder) { on_vacated(holder); }),
      wardens_(setup, loop),
      suspender_(setup, events, keepers_, std::move(bytes_on_gpu)),
      hold_timer_(loop) {
  offer_mps();
}

void ProcessRunner::offer_mps() {
  Node& node = scheduler_.node(kLocalNode);
  for (DeviceIndex device = 0; device < node.device_count(); ++device)
    node.device(device).has_mps = wardens_.why_no_server(setup_.devices[device]).empty();
}

void ProcessRunner::start(AttemptId attempt, const Start& order, JobDescription job) {
  auto& work = std::get<CommandWork>(job.spec.work);
  WarmProcesses::Beginning beginning;
  if (work.call)
    beginning = warm_.begin_call(attempt, job.id, order, keepers_.has_warm_process(order.reused),
                                 EventLoop::now());
  if (beginning.refusal) return events_.report(std::move(*beginning.refusal));

  fill_in_job_id(work, work.on_behalf_of ? work.on_behalf_of->job : job.id);
  RunCommand command = keeper_order_for(setup_, {job.id, attempt.number}, order, job);
  if (command.call) command.call->needs_new_process = beginning.needs_new_process;
  const std::vector<int> descriptors = connect_streams(command, order);
  try {
    if (const std::string why =
            wardens_.prepare(command, order, scheduler_.node(kLocalNode).at(attempt.work));
        !why.empty())
      events_.report(AttemptProgressed{.attempt = attempt, .warnings = {without_mps(why)}});
    const bool is_for_mps = order.uses_mps && command.mps;
    // A program may make do with less at a cap, so a guessed one could change its result.
    if (is_for_mps && work.has_given_claim()) command.mps->limit = order.slot.memory;
    running_[job.id] = {.attempt = {job.id, attempt.number},
                        .keeper_pid = keepers_.run(std::move(command), descriptors, order.reused),
                        .devices = order.slot.devices,
                        .memory = order.slot.memory,
                        .work = attempt.work,
                        .name = public_name(job),
                        .process_since = beginning.process_since,
                        .is_for_mps = is_for_mps};
  } catch (const Error& error) {
    warm_.end_call(job.id, nullptr, EventLoop::now());
    events_.report(AttemptEnded{attempt, JobState::queued});
    hold_commands(error.what());
  }
}

std::vector<int> ProcessRunner::connect_streams(RunCommand& command, const Start& order) const {
  std::vector<int> descriptors;
  const auto caller = callers_.find(command.attempt.job);
  if (caller != callers_.end()) {
    command.caller_pid = caller->second.pid;
    command.has_input = true;
    descriptors.push_back(caller->second.streams.at(0).get());
  }
  if (caller != callers_.end() && !command.log_is_users) {
    for (const Fd& stream : std::span(caller->second.streams).subspan(1))
      descriptors.push_back(stream.get());
    command.log.clear();
    command.has_terminal = caller->second.has_terminal;
  } else if (order.reused == AllocationId{} && !command.environment.get("PYTHONUNBUFFERED")) {
    // Or its prints would appear in blocks, and the last block be lost in a cancel.
    command.environment.set("PYTHONUNBUFFERED", "1");
  }
  if (const auto pipe = grants_.find(order.grant); pipe != grants_.end()) {
    command.grant = order.grant;
    descriptors.push_back(pipe->second.get());
  }
  return descriptors;
}

void ProcessRunner::recover(AttemptId attempt, const Recover& order, JobDescription job) {
  const Attempt named{job.id, attempt.number};
  const KeeperRecord wanted{.attempt = named,
                            .job_key = job_key(job.id, job.origin->token),
                            .devices = ids_of(setup_, order.slot.devices)};
  const auto& work = std::get<CommandWork>(job.spec.work);
  const pid_t keeper = keepers_.take_over(
      wanted,
      {job.spec.timeout, work.call.has_value(), work.grace.value_or(setup_.settings.kill_grace)},
      order.rebooted);
  running_[job.id] = {named,        keeper,          order.slot.devices, order.slot.memory,
                      attempt.work, public_name(job)};
  if (const GrantId grant = keepers_.grant_of(named); grant != GrantId{})
    scheduler_.node(kLocalNode).grants().inherit(grant, attempt.work);
}

const RunningCommand* ProcessRunner::find(WorkId work) const {
  const auto found =
      std::ranges::find(running_, work, [](const auto& entry) { return entry.second.work; });
  return found != running_.end() ? &found->second : nullptr;
}

pid_t ProcessRunner::keeper_of(JobId job) const {
  const auto found = running_.find(job);
  return found != running_.end() ? found->second.keeper_pid : 0;
}

JobId ProcessRunner::job_of_keeper(pid_t keeper) const {
  const auto found = std::ranges::find(running_, keeper,
                                       [](const auto& entry) { return entry.second.keeper_pid; });
  return keeper != 0 && found != running_.end() ? found->first : JobId{};
}

void ProcessRunner::add_new_devices() {
  for (auto& [job, command] : running_) {
    if (const Allocation* allocation = scheduler_.find(command.work))
      command.devices = allocation->slot.devices;
  }
  keepers_.book_orphans_again();
  offer_mps();
}

void ProcessRunner::stop(AttemptId attempt) {
  if (const RunningCommand* command = find(attempt.work)) return keepers_.end(command->attempt);
  // Its start is still waiting for a commit, or it has just ended.
  events_.report(AttemptEnded{attempt, JobState::queued});
}

void ProcessRunner::move(AttemptId attempt, const Move& order) {
  const RunningCommand* command = find(attempt.work);
  if (command == nullptr) return;
  const auto caller = callers_.find(command->attempt.job);
  suspender_.move(*command, order, caller != callers_.end() && caller->second.has_terminal);
}

void ProcessRunner::revoke(AllocationId allocation) {
  if (warm_.all().contains(allocation)) return keepers_.end_warm_process(allocation);
  const Allocation* held = scheduler_.find(allocation);
  if (held != nullptr && held->warm_until) on_vacated(allocation);
}

void ProcessRunner::on_vacated(AllocationId holder) {
  warm_.remove(holder);
  scheduler_.release(holder);
}

void ProcessRunner::hold_commands(const std::string& problem) {
  if (problem.empty()) return;
  if (logged_problem_ != problem) log("commands are on hold: {}", problem);
  logged_problem_ = problem;
  scheduler_.node(kLocalNode).set_hold(Node::Hold::shortage, problem);
  hold_timer_.set(kPauseAfterProblem,
                  [this] { scheduler_.node(kLocalNode).set_hold(Node::Hold::shortage, ""); });
}

std::vector<std::int32_t> ProcessRunner::pool_owners() const {
  std::set<std::int32_t> owners;
  for (const auto& [job, caller] : callers_) {
    if (caller.owns_pool) owners.insert(caller.pid);
  }
  return {owners.begin(), owners.end()};
}

void ProcessRunner::on_ended(Attempt attempt, const std::optional<CommandEnded>& outcome) {
  RunningCommand command = std::move(running_.extract(attempt.job).mapped());
  suspender_.on_ended(attempt.job);
  const AttemptId id{command.work, attempt.number};
  warm_.end_call(attempt.job, outcome ? &*outcome : nullptr, EventLoop::now());
  if (outcome && outcome->cause == Cause::postponed) {
    events_.report(AttemptEnded{id, JobState::queued});
    return hold_commands(outcome->problem);
  }
  const WorkId warm =
      outcome && outcome->stays_warm ? keepers_.warm_process_of(command.keeper_pid) : WorkId{};
  if (warm != WorkId{}) warm_.keep(warm, std::move(command));

  const Isolation isolation = outcome ? outcome->isolation : Isolation::none;
  // Its warden may have died, and need not have been this dispatcher's child.
  if (isolation == Isolation::own_context) wardens_.sweep();

  JobReport found;
  Verdict verdict = judge_attempt(outcome, found);
  events_.report(AttemptEnded{
      .attempt = id,
      .outcome = verdict.state,
      .reason = std::move(verdict.reason),
      .result = {found.finished_at, found.exit_code, found.signal, found.command_timed_out,
                 std::move(found.output_tail), std::move(found.warnings), std::move(found.result),
                 outcome ? outcome->inputs : ""},
      .log_bytes = outcome ? std::optional(outcome->log_bytes) : std::nullopt,
      .warm = warm,
      .ran_out_of_memory = verdict.ran_out_of_memory,
      .was_broken_by_move = outcome && outcome->cause == Cause::broken,
      .isolation = isolation});
}

}  // namespace gpuherd
