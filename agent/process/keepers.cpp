#include "gpuherd/agent/process/keepers.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "gpuherd/agent/process/orphans.hpp"
#include "gpuherd/code/frozen_copy.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/protocols/version_check.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {
namespace {

using Cause = CommandEnded::Cause;

constexpr std::ptrdiff_t kMostIdleKeepers = 32;

constexpr std::chrono::seconds kTimeToDie{5};

}  // namespace

Keepers::Keepers(const Setup& setup, EventLoop& loop, EventSink& events, Scheduler& scheduler,
                 OnEnded on_ended, OnVacated on_vacated)
    : setup_(setup),
      loop_(loop),
      events_(events),
      scheduler_(scheduler),
      on_ended_(std::move(on_ended)),
      on_vacated_(std::move(on_vacated)),
      records_(setup.folder),
      supervision_timer_(loop) {}

// A keeper that is stopped, or stuck in a file system, would neither time nor end its command.
void Keepers::supervise() {
  if (supervision_timer_.is_set()) return;
  supervision_timer_.set(kSupervisionPeriod, [this] {
    for (Keeper& keeper : keepers_) {
      if (!keeper.attempt || (!keeper.helper && !keeper.adopted)) continue;
      (keeper.helper ? keeper.helper->process() : *keeper.adopted).signal(SIGCONT);
      supervise();
      // The keeper's clock stands still while its command is away.
      if (keeper.verdict.cause == Cause::timed_out && keeper.overrule_at != Time::max() &&
          moves_.is_moving_or_away(keeper.attempt->job))
        keeper.overrule_at += kSupervisionPeriod;
      if (EventLoop::now() < keeper.overrule_at) continue;
      keeper.verdict.wait_status = SIGKILL;
      keeper.verdict.warnings = {
          "did not end when it was told to; its folder, its log or a driver may hang"};
      end_without(keeper, keeper.verdict);
    }
  });
}

void Keepers::set_time_limit(Keeper& keeper, Timeout timeout, Seconds elapsed) {
  keeper.overrule_at = Time::max();
  keeper.patience = timeout.grace + kTimeToDie;
  supervise();
  if (!timeout.limit) return;
  const Seconds limit =
      *timeout.limit +
      (timeout.is_for_call ? std::max<Seconds>(*timeout.limit, kMaxStartUp) : Seconds());
  keeper.overrule_at = EventLoop::now() + std::max<Seconds>(limit - elapsed, {}) + keeper.patience;
  keeper.verdict = {.cause = Cause::timed_out,
                    .problem = "timed out after " + format_duration(*timeout.limit)};
}

Keepers::Handle Keepers::spawn() {
  const auto [location, record] = records_.create();
  const auto keeper = keepers_.emplace(keepers_.end());
  keeper->location = location;
  keeper->is_watched = true;
  try {
    keeper->helper.emplace(
        loop_,
        Helper::Options{
            "gpuherd-keeper", {"serve", exact_version()}, setup_.environment, record.fd(), true},
        each<CommandEnded>([this, keeper](const CommandEnded& outcome, Channel&) {
          on_reported(*keeper, outcome);
        }),
        [this, keeper](int /*status*/) { on_exited(keeper); });
  } catch (const Error&) {
    records_.remove(location);
    keepers_.erase(keeper);
    throw;
  }
  return keeper;
}

// Commands start only after a commit, so an idle keeper's last outcome is stored by now.
pid_t Keepers::run(RunCommand command, std::span<const int> streams, WorkId warm_process) {
  auto keeper = std::ranges::find_if(keepers_, [&](const Keeper& candidate) {
    return candidate.helper && !candidate.attempt && !candidate.is_spent &&
           candidate.occupation == warm_process;
  });
  if (keeper == keepers_.end()) keeper = spawn();
  keeper->occupation = {};

  if (warm_process != WorkId{}) loop_.stay_awake_briefly();
  keeper->command = command.record_for(keeper->helper->process().pid(), time_since_boot());
  set_time_limit(*keeper, {command.timeout, command.call.has_value(), command.kill_grace}, {});
  keeper->helper->link().send(KeeperOrder(std::move(command)), streams);
  keeper->attempt = keeper->command.attempt;
  return keeper->command.keeper_pid;
}

void Keepers::end(Attempt attempt) {
  const auto keeper = std::ranges::find(keepers_, attempt, &Keeper::attempt);
  if (keeper == keepers_.end()) return;
  if (keeper->helper) keeper->helper->link().send(KeeperOrder(EndCommand{attempt}));
  if (keeper->adopted) keeper->adopted->signal(SIGUSR1);
  keeper->overrule_at = std::min(keeper->overrule_at, EventLoop::now() + keeper->patience);
  keeper->verdict = {.cause = Cause::cancelled};
}

void Keepers::move(Attempt attempt, const Move& order, MoveOrders::OnMoved done) {
  const auto keeper = std::ranges::find(keepers_, attempt, &Keeper::attempt);
  if (keeper == keepers_.end() || !keeper->is_watched) return;
  // A command that a keeper of 0.1.0 has started may still be running.
  if (!keeper->command.takes_move_orders) return done("an older gpuherd started it");
  if (keeper->overrule_at != Time::max() && keeper->verdict.cause == Cause::timed_out)
    keeper->overrule_at += kSupervisionPeriod;
  moves_.give(attempt, order.number, order.is_to_leave, keeper->location.path, std::move(done));
}

bool Keepers::has_warm_process(WorkId process) const {
  return process != WorkId{} && std::ranges::any_of(keepers_, [&](const Keeper& keeper) {
           return keeper.helper && !keeper.is_spent && keeper.occupation == process;
         });
}

GrantId Keepers::grant_of(Attempt attempt) const {
  const auto keeper = std::ranges::find(keepers_, attempt, &Keeper::attempt);
  return keeper != keepers_.end() ? keeper->command.grant : GrantId{};
}

WorkId Keepers::warm_process_of(pid_t keeper) const {
  const auto found = std::ranges::find_if(keepers_, [&](const Keeper& candidate) {
    return candidate.helper && !candidate.is_spent && candidate.command.keeper_pid == keeper;
  });
  return found != keepers_.end() ? found->occupation : WorkId{};
}

// The keeper leaves too, and that is how its end is known.
void Keepers::end_warm_process(WorkId process) {
  const auto keeper = std::ranges::find(keepers_, process, &Keeper::occupation);
  if (keeper == keepers_.end()) return;
  keeper->is_spent = true;
  for (const int signal : {SIGTERM, SIGCONT}) keeper->helper->process().signal(signal);
}

void Keepers::on_reported(Keeper& keeper, const CommandEnded& outcome) {
  if (keeper.attempt != outcome.attempt) return;
  keeper.attempt.reset();
  moves_.forget(outcome.attempt.job);
  if (outcome.stays_warm) {
    keeper.occupation = events_.new_work_ids(1);
  } else if (std::ranges::count(keepers_, std::optional<Attempt>(), &Keeper::attempt) >
             kMostIdleKeepers) {
    keeper.helper->process().signal(SIGKILL);
    keeper.is_spent = true;
  }
  on_ended_(outcome.attempt, outcome);
}

void Keepers::on_exited(Handle keeper) {
  std::list<Keeper> gone;
  gone.splice(gone.end(), keepers_, keeper);
  if (!keeper->attempt && keeper->occupation == WorkId{}) return remove_record(keeper->location);
  if (!keeper->attempt) return end_without(*keeper, std::nullopt);
  moves_.forget(keeper->attempt->job);

  // That frees the descriptors that reading the record may need.
  keeper->helper.reset();
  const Attempt attempt = *keeper->attempt;
  std::optional<KeeperRecord> record;
  try {
    record = RecordFile(open_file(keeper->location.path, O_RDONLY)).read();
  } catch (const Error& error) {
    log("job {}: no record of its start: {}", attempt.job.value, error.what());
    return end_without(*keeper, std::nullopt);
  }
  if (!record || record->attempt != attempt) {
    on_ended_(attempt,
              CommandEnded{.cause = Cause::postponed,
                           .problem = "a keeper process ended before it started its command"});
  } else if (!record->holds_devices()) {
    on_ended_(attempt, record->outcome);
  } else {
    return end_without(*keeper, record->outcome);
  }
  remove_record(keeper->location);
}

// Does what the keeper no longer can. It is killed too, if it is still there.
void Keepers::end_without(Keeper& keeper, const std::optional<CommandEnded>& outcome) {
  keeper.is_spent = true;
  if (keeper.attempt) moves_.forget(keeper.attempt->job);
  const auto orphans = std::make_shared<Orphans>(keeper.command, !keeper.is_watched);
  loop_.in_background(
      [orphans, copies = setup_.folder.copies()] {
        orphans->kill_all(kTimeToDie);
        FrozenCopy::sweep(copies, std::chrono::seconds::max());
      },
      [=, this, command = keeper.command, attempt = std::exchange(keeper.attempt, {}),
       location = std::exchange(keeper.location, {}),
       held = std::exchange(keeper.occupation, {})](const std::exception_ptr& /*error*/) {
        const WorkId occupation = held != WorkId{} || orphans->are_gone() ? held : occupy(command);
        if (attempt) on_ended_(*attempt, outcome);
        loop_.in_background(
            [orphans] {
              if (!orphans->are_gone()) orphans->kill_all(std::chrono::milliseconds::max());
            },
            [=, this](const std::exception_ptr& /*error*/) {
              vacate(occupation);
              remove_record(location);
            });
      });
}

WorkId Keepers::occupy(const KeeperRecord& command) {
  const WorkId occupation = events_.new_work_ids(1);
  if (command.devices.empty()) return occupation;
  scheduler_.adopt(occupation, {}, {},
                   {.devices = devices_with_ids(setup_.devices, command.devices)});
  orphans_[occupation] = command;
  return occupation;
}

void Keepers::book_orphans_again() {
  for (const auto& [occupation, command] : orphans_)
    scheduler_.rebook(occupation, devices_with_ids(setup_.devices, command.devices));
}

std::vector<std::string> Keepers::describe_orphans() const {
  std::vector<std::string> lines;
  lines.reserve(orphans_.size());
  for (const auto& [occupation, command] : orphans_)
    lines.push_back(
        fmt::format("processes of an earlier job {} still hold {}; `ps -s {}` lists them",
                    command.attempt.job.value, join(command.devices, ", "), command.keeper_pid));
  return lines;
}

void Keepers::vacate(WorkId occupation) {
  orphans_.erase(occupation);
  on_vacated_(occupation);
}

void Keepers::remove_record(const KeeperRecords::Location& location) {
  events_.when_stored([this, location] { records_.remove(location); });
}

void Keepers::inherit() {
  for (auto& [location, record] : records_.inherit()) {
    Keeper& keeper = inherited_.emplace_back();
    keeper.location = std::move(location);
    keeper.command = std::move(record);
    if (keeper.command.holds_devices()) keeper.occupation = occupy(keeper.command);
  }
}

void Keepers::adopt(Handle keeper) {
  keepers_.splice(keepers_.end(), inherited_, keeper);
  const auto lives = [&] {
    return keeper->command.holds_devices() &&
           RecordFile(open_file(keeper->location.path, O_RDWR)).keeper_lives();
  };
  try {
    if (lives()) keeper->adopted.emplace(keeper->command.keeper_pid);
  } catch (const Error&) {
    if (lives()) throw;
  }
  // Asked again, since only while the lock is held is the pid sure to be the keeper's.
  keeper->is_watched = keeper->adopted && lives();
  if (keeper->is_watched) {
    keeper->adopted_watch.emplace(loop_, keeper->adopted->fd()).when_readable([this, keeper] {
      on_exited(keeper);
    });
  } else {
    keeper->adopted.reset();
    if (!keeper->attempt) keeper->command.keeper_pid = 0;
    loop_.post([this, keeper] { on_exited(keeper); });
  }
}

pid_t Keepers::take_over(const KeeperRecord& wanted, Timeout timeout, bool rebooted) {
  // A postponed attempt's number is used again, so its record says nothing about the next try.
  auto keeper = std::ranges::find_if(inherited_, [&](const Keeper& candidate) {
    const KeeperRecord& record = candidate.command;
    return record.attempt == wanted.attempt &&
           (record.job_key.empty() || record.job_key == wanted.job_key) &&
           (!record.outcome || record.outcome->cause != Cause::postponed);
  });
  if (keeper == inherited_.end()) {
    // After a power cut, a record may lack a start that did happen.
    if (records_.are_complete() && !rebooted) {
      loop_.post([this, attempt = wanted.attempt] {
        on_ended_(attempt, CommandEnded{.cause = Cause::postponed});
      });
      return 0;
    }
    has_job_without_record_ = true;
    keeper = inherited_.emplace(inherited_.end());
    keeper->command = wanted;
  }
  if (rebooted) keeper->command.keeper_pid = 0;
  keeper->attempt = wanted.attempt;
  // The record knows of devices that this dispatcher may not have yet.
  if (keeper->command.devices.size() <= wanted.devices.size())
    keeper->command.devices = wanted.devices;
  vacate(std::exchange(keeper->occupation, {}));
  set_time_limit(*keeper, timeout, keeper->command.time_running(time_since_boot()));
  adopt(keeper);
  return keeper->command.keeper_pid;
}

void Keepers::finish_takeover() {
  while (!inherited_.empty()) adopt(inherited_.begin());
  // With such a job, the count stays wrong until the next start, by when it is stored as lost.
  if (!has_job_without_record_) records_.forget_missing();
}

}  // namespace gpuherd
