#include "gpuherd/dispatcher/keepers.hpp"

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

CommandEnded never_started(Attempt attempt, std::string problem) {
  return {
      .attempt = attempt, .cause = CommandEnded::Cause::postponed, .problem = std::move(problem)};
}

bool belongs_to(pid_t pid, JobId job) {
  try {
    const Environment variables{
        split(read_file(fmt::format("/proc/{}/environ", pid), 16 * kMiB), '\0')};
    return variables.get("GPUHERD_JOB_ID") == std::to_string(job.value);
  } catch (const Error&) {
    return false;
  }
}

// What a dead keeper left behind is still in its session. If it died unseen, its pid may have been
// given out again, and only what bears the job's id is touched.
void kill_strays(pid_t keeper_pid, JobId job, bool died_unseen) {
  constexpr int kMostRounds = 500;
  for (int round = 0; round < kMostRounds; ++round) {
    std::vector<pid_t> strays;
    for (const ProcessEntry& process : list_processes()) {
      if (process.session != keeper_pid || process.zombie) continue;
      if (died_unseen && !belongs_to(process.pid, job)) continue;
      strays.push_back(process.pid);
      std::ranges::copy(descendants_of(process.pid), std::back_inserter(strays));
    }
    if (strays.empty()) return;
    for (const pid_t pid : strays) kill(pid, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

Keepers::Handle Keepers::spawn() {
  make_folder(core_.site.folder.keepers(), 0700);
  const std::string path = path_under(core_.site.folder.keepers(), random_token());
  const RecordFile record = RecordFile::create(path);
  const auto keeper = keepers_.emplace(keepers_.end());
  keeper->record_path = path;
  try {
    keeper->helper.emplace(
        core_.loop,
        Helper::Options{"gpuherd-keeper", {"serve"}, core_.site.environment, record.fd(), true},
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
    return give_up(*attempt, pid, path, died_unseen);
  }
  if (!record || record->attempt != attempt) {
    on_ended_(*attempt,
              never_started(*attempt, "a keeper process ended before it started its command"));
  } else if (record->outcome) {
    on_ended_(*attempt, record->outcome);
  } else {
    return give_up(*attempt, pid, path, died_unseen);
  }
  remove_record(path);
}

void Keepers::give_up(Attempt attempt, pid_t keeper_pid, const std::string& record_path,
                      bool died_unseen) {
  core_.loop.in_background([=] { kill_strays(keeper_pid, attempt.job, died_unseen); },
                           [this, attempt, record_path](const std::exception_ptr& /*error*/) {
                             on_ended_(attempt, std::nullopt);
                             remove_record(record_path);
                           });
}

void Keepers::remove_record(const std::string& path) {
  core_.ledger.after_commit([path] { unlink(path.c_str()); });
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
  keeper->adopted_watch.emplace(core_.loop, keeper->adopted->fd()).when_readable([this, keeper] {
    on_exited(keeper);
  });
  return true;
}

std::vector<pid_t> Keepers::take_over(const std::vector<Attempt>& attempts, bool rebooted) {
  std::vector<pid_t> pids(attempts.size());
  // After a power cut, a record may lack a start that did happen.
  bool records_are_complete = !rebooted && file_exists(core_.site.folder.keepers());
  for (const std::string& name : list_folder(core_.site.folder.keepers())) {
    const std::string path = path_under(core_.site.folder.keepers(), name);
    const RecordFile file(open_file(path, O_RDWR));
    std::optional<KeeperRecord> record;
    try {
      if (file.keeper_lives()) file.dismiss_keeper();
      record = file.read();
    } catch (const DecodeError&) {
      records_are_complete = false;
    }
    const auto attempt = record ? std::ranges::find(attempts, record->attempt) : attempts.end();
    // A postponed attempt's number is used again, so its record says nothing about the next try.
    if (!record || attempt == attempts.end() ||
        (record->outcome && record->outcome->cause == CommandEnded::Cause::postponed)) {
      remove_record(path);
      continue;
    }
    const auto keeper = keepers_.emplace(keepers_.end());
    keeper->record_path = path;
    keeper->attempt = *attempt;
    pids[attempt - attempts.begin()] = keeper->pid = record->keeper_pid;
    if (record->outcome || !adopt(keeper, file))
      core_.loop.post([this, keeper] { on_exited(keeper); });
  }
  for (std::size_t i = 0; i < attempts.size(); ++i) {
    if (pids[i] != 0) continue;
    on_ended_(attempts[i],
              records_are_complete ? std::optional(never_started(attempts[i], "")) : std::nullopt);
  }
  return pids;
}

}  // namespace gpuherd
