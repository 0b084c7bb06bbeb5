#include "gpuherd/dispatcher/executors/keepers.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process_tree.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/io/log.hpp"

namespace gpuherd {
namespace {

constexpr std::ptrdiff_t kMostIdleKeepers = 32;
constexpr Seconds kWakePeriod{2};

CommandEnded never_started(Attempt attempt, std::string problem) {
  return {
      .attempt = attempt, .cause = CommandEnded::Cause::postponed, .problem = std::move(problem)};
}

// It bears the job's id, or began when the command did.
bool belongs_to(const ProcessEntry& process, const KeeperRecord& record) {
  constexpr std::chrono::seconds kTimeToSpawn{5};
  const std::chrono::milliseconds later = process.started - record.started;
  if (record.started.count() > 0 && std::chrono::abs(later) < kTimeToSpawn) return true;
  try {
    const Environment variables{
        split(read_file(fmt::format("/proc/{}/environ", process.pid), 16 * kMiB), '\0')};
    return variables.get("GPUHERD_JOB_ID") == std::to_string(record.attempt.job.value);
  } catch (const Error&) {
    return false;
  }
}

// What a dead keeper left behind is still in its session. If it died unseen, its pid may have been
// given out again, so the session is touched only if something in it belongs to the job.
void kill_strays(const KeeperRecord& record, bool died_unseen) {
  const pid_t keeper_pid = record.keeper_pid;
  const auto is_the_jobs = [&](const ProcessEntry& process) {
    return process.session == keeper_pid && belongs_to(process, record);
  };
  if (keeper_pid == 0 || (died_unseen && std::ranges::none_of(list_processes(), is_the_jobs)))
    return;
  constexpr int kMostRounds = 500;
  for (int round = 0; round < kMostRounds; ++round) {
    std::vector<pid_t> strays;
    for (const ProcessEntry& process : list_processes()) {
      if (process.session != keeper_pid || process.zombie) continue;

      strays.push_back(process.pid);
      std::ranges::copy(descendants_of(process.pid), std::back_inserter(strays));
    }
    if (strays.empty()) return;
    for (const pid_t pid : strays) kill(pid, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

Keepers::Keepers(const Setup& setup, EventLoop& loop, EventSink& events, OnEnded on_ended)
    : setup_(setup),
      loop_(loop),
      events_(events),
      on_ended_(std::move(on_ended)),
      records_are_complete_(file_exists(setup.folder.keepers())),
      wake_timer_(loop) {
  for (const std::string& name : list_folder(setup.folder.keepers())) {
    const std::string path = path_under(setup.folder.keepers(), name);
    const RecordFile file(open_file(path, O_RDWR));
    inherited_[path];
    try {
      if (file.keeper_lives()) file.dismiss_keeper();
      inherited_[path] = file.read().value_or(KeeperRecord{});
    } catch (const DecodeError&) {
      records_are_complete_ = false;
    }
  }
  loop.post([this] {
    for (const auto& [path, record] : std::exchange(inherited_, {})) remove_record(path);
  });
}

// A keeper that somebody has stopped would neither start, time nor end its command.
void Keepers::keep_them_running() {
  if (wake_timer_.is_set()) return;
  wake_timer_.set(kWakePeriod, [this] {
    for (const Keeper& keeper : keepers_) {
      if (!keeper.attempt || (!keeper.helper && !keeper.adopted)) continue;
      (keeper.helper ? keeper.helper->process() : *keeper.adopted).signal(SIGCONT);
      keep_them_running();
    }
  });
}

Keepers::Handle Keepers::spawn() {
  make_folder(setup_.folder.keepers(), 0700);
  const std::string path = path_under(setup_.folder.keepers(), random_token());
  const RecordFile record = RecordFile::create(path);
  const auto keeper = keepers_.emplace(keepers_.end());
  keeper->record_path = path;
  try {
    keeper->helper.emplace(
        loop_, Helper::Options{"gpuherd-keeper", {"serve"}, setup_.environment, record.fd(), true},
        each<CommandEnded>([this, keeper](const CommandEnded& outcome, Channel&) {
          on_reported(*keeper, outcome);
        }),
        [this, keeper](int /*status*/) { on_exited(keeper); });
  } catch (const Error&) {
    unlink(path.c_str());
    keepers_.erase(keeper);
    throw;
  }
  keeper->pid = keeper->helper->process().pid();
  return keeper;
}

// Commands start only after a commit, so an idle keeper's last outcome is stored by now.
pid_t Keepers::run(RunCommand command, std::span<const int> streams) {
  auto keeper = std::ranges::find_if(keepers_, [](const Keeper& candidate) {
    return candidate.helper && !candidate.attempt && candidate.pid != 0;
  });
  if (keeper == keepers_.end()) keeper = spawn();
  const Attempt attempt = command.attempt;
  keeper->helper->link().send(KeeperOrder(std::move(command)), streams);
  keeper->attempt = attempt;
  keep_them_running();
  return keeper->pid;
}

void Keepers::end(Attempt attempt) {
  const auto keeper = std::ranges::find(keepers_, attempt, &Keeper::attempt);
  if (keeper == keepers_.end()) return;
  if (keeper->helper) keeper->helper->link().send(KeeperOrder(EndCommand{attempt}));
  if (keeper->adopted) keeper->adopted->signal(SIGUSR1);
}

void Keepers::on_reported(Keeper& keeper, const CommandEnded& outcome) {
  if (keeper.attempt != outcome.attempt) return;
  keeper.attempt.reset();
  if (std::ranges::count(keepers_, std::optional<Attempt>(), &Keeper::attempt) > kMostIdleKeepers) {
    keeper.helper->process().signal(SIGKILL);
    keeper.pid = 0;
  }
  on_ended_(outcome.attempt, outcome);
}

void Keepers::on_exited(Handle keeper) {
  const std::optional<Attempt> attempt = keeper->attempt;
  const std::string path = keeper->record_path;
  const pid_t pid = keeper->pid;
  const bool died_unseen = !keeper->helper && !keeper->adopted_watch;
  // First, since that frees the descriptors that reading the record may need.
  keepers_.erase(keeper);
  if (!attempt) return remove_record(path);

  std::optional<KeeperRecord> record;
  try {
    record = RecordFile(open_file(path, O_RDONLY)).read();
  } catch (const Error& error) {
    log("job {}: {}", attempt->job.value, error.what());
    return give_up({pid, *attempt}, path, died_unseen);
  }

  if (!record || record->attempt != attempt) {
    on_ended_(*attempt,
              never_started(*attempt, "a keeper process ended before it started its command"));
  } else if (record->outcome) {
    on_ended_(*attempt, record->outcome);
  } else {
    return give_up(*record, path, died_unseen);
  }
  remove_record(path);
}

void Keepers::give_up(const KeeperRecord& record, const std::string& record_path,
                      bool died_unseen) {
  loop_.in_background(
      [=] { kill_strays(record, died_unseen); },
      [this, attempt = record.attempt, record_path](const std::exception_ptr& /*error*/) {
        on_ended_(attempt, std::nullopt);
        remove_record(record_path);
      });
}

void Keepers::remove_record(const std::string& path) {
  events_.when_stored([path] { unlink(path.c_str()); });
}

bool Keepers::adopt(Handle keeper, const RecordFile& file) {
  // Asked again afterwards: only while the lock is held is the pid sure to be the keeper's.
  if (!file.keeper_lives()) return false;
  try {
    keeper->adopted.emplace(keeper->pid);
  } catch (const Error&) {
    if (file.keeper_lives()) throw;
  }
  if (!keeper->adopted || !file.keeper_lives()) return false;
  keeper->adopted_watch.emplace(loop_, keeper->adopted->fd()).when_readable([this, keeper] {
    on_exited(keeper);
  });
  return true;
}

pid_t Keepers::take_over(Attempt attempt, bool rebooted) {
  // A postponed attempt's number is used again, so its record says nothing about the next try.
  const auto found = std::ranges::find_if(inherited_, [&](const auto& entry) {
    const KeeperRecord& record = entry.second;
    return record.attempt == attempt &&
           !(record.outcome && record.outcome->cause == CommandEnded::Cause::postponed);
  });
  if (found == inherited_.end()) {
    // After a power cut, a record may lack a start that did happen.
    const bool never_began = records_are_complete_ && !rebooted;
    loop_.post([this, attempt, never_began] {
      on_ended_(attempt, never_began ? std::optional(never_started(attempt, "")) : std::nullopt);
    });
    return 0;
  }
  const auto node = inherited_.extract(found);
  const auto keeper = keepers_.emplace(keepers_.end());
  keeper->record_path = node.key();
  keeper->attempt = attempt;

  keeper->pid = node.mapped().keeper_pid;
  if (node.mapped().outcome || !adopt(keeper, RecordFile(open_file(node.key(), O_RDWR))))
    loop_.post([this, keeper] { on_exited(keeper); });
  keep_them_running();
  return keeper->pid;
}

}  // namespace gpuherd
