#include "gpuherd/agent/process/keeper/leftovers.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "gpuherd/agent/process/keeper/delays.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"

namespace gpuherd {
namespace {

std::uint64_t bytes_moved_by(pid_t pid) {
  std::ifstream counters(fmt::format("/proc/{}/io", pid));
  std::uint64_t sum = 0;
  std::string name;
  for (std::uint64_t count = 0; counters >> name >> count;) {
    if (name == "rchar:" || name == "wchar:") sum += count;
  }
  return sum;
}

bool is_below_this_process(pid_t pid) {
  std::optional<ProcessEntry> process = look_up_process(pid);
  while (process && process->parent != getpid()) process = look_up_process(process->parent);
  return process.has_value();
}

}  // namespace

void Leftovers::ignore_present(pid_t warm_process) {
  warm_process_ = warm_process;
  latest_pid_ = latest_pid();
  ignored_.clear();
  ignored_ = list();
}

bool Leftovers::may_have_new() {
  constexpr pid_t kMostLookedUp = 64;
  const pid_t before = std::exchange(latest_pid_, latest_pid());
  if (latest_pid_ == 0 || latest_pid_ < before || latest_pid_ > before + kMostLookedUp) return true;
  for (pid_t pid = before + 1; pid <= latest_pid_; ++pid) {
    if (is_below_this_process(pid)) return true;
  }
  return false;
}

std::vector<ProcessEntry> Leftovers::list() const {
  std::vector<ProcessEntry> found;
  // The children of an ignored process are ignored too.
  std::set<pid_t> ignored_parents;
  for (const pid_t pid : descendants_of(getpid())) {
    const std::optional<ProcessEntry> process = look_up_process(pid);
    if (!process) continue;
    const auto is_same = [&](const ProcessEntry& old) {
      return old.pid == pid && old.started == process->started;
    };
    if (std::ranges::none_of(ignored_, is_same) && !ignored_parents.contains(process->parent)) {
      found.push_back(*process);
    } else if (pid != warm_process_) {
      ignored_parents.insert(pid);
    }
  }
  return found;
}

std::string Leftovers::describe() const {
  const std::vector<pid_t> running = measure().processes;
  if (running.empty()) return "";
  return program_of(running[0]) +
         (running.size() > 1 ? fmt::format(" and {} more", running.size() - 1) : "");
}

Leftovers::Activity Leftovers::measure() const {
  Activity activity;
  for (const ProcessEntry& process : list()) {
    if (process.has_ended()) continue;
    activity.processes.push_back(process.pid);
    activity.cpu_time += process.cpu_time;
    activity.bytes_moved += bytes_moved_by(process.pid);
    activity.waits_for_disk = activity.waits_for_disk || process.waits_for_disk;
  }
  std::ranges::sort(activity.processes);
  return activity;
}

// A viewer or a server that only waits still wakes up now and then.
bool Leftovers::Activity::shows_work_since(const Activity& earlier) const {
  constexpr std::chrono::milliseconds kLeastCpuTime{100};
  constexpr std::uint64_t kLeastBytes = 64 * kKiB;
  return processes != earlier.processes || waits_for_disk ||
         cpu_time >= earlier.cpu_time + kLeastCpuTime ||
         bytes_moved >= earlier.bytes_moved + kLeastBytes;
}

void Leftovers::stop_watching() {
  next_look_ = Clock::time_point::max();
}

void Leftovers::start_watching() {
  last_look_ = measure();
  next_look_ = Clock::now() + kMaxLeftoverIdle;
}

void Leftovers::note_delays() {
  delayed_until_ = {};
  has_idled_before_ = false;
  for (const ProcessEntry& process : list()) {
    const bool is_awaited = process.parent != getpid() && process.parent != warm_process_;
    if (is_awaited) note_delay(delay_of_shell(process.pid, process.parent));
  }
}

void Leftovers::note_delay(std::optional<std::chrono::seconds> time) {
  if (time) delayed_until_ = std::max(delayed_until_, Clock::now() + *time);
}

bool Leftovers::have_idled(const Environment& environment) {
  if (Clock::now() < delayed_until_ || measure().shows_work_since(last_look_) ||
      have_work_on_gpu(environment))
    return false;
  // A program was still starting when the command exited, so its own sleep shows only now.
  if (!has_idled_before_) {
    for (const ProcessEntry& process : list()) note_delay(delay_within(process.pid));
  }
  has_idled_before_ = true;
  return Clock::now() >= delayed_until_;
}

bool Leftovers::are_awaited(const RunCommand& command, const Environment& environment) {
  if (command.awaits_leftovers) return true;
  const Children& children = supervisor_.children();
  const bool is_following = Clock::now() < children.time_to_follow();
  // What a failed command leaves may spin for ever, as the other ranks of a crashed run do.
  if (children.command_status().value_or(0) != 0 || command.has_terminal)
    return is_following && !supervisor_.is_cancelled();
  if (is_following) return true;

  if (!is_watching()) {
    if (const std::string left = describe(); !left.empty())
      supervisor_.note_in_log(fmt::format("the {}; waiting for {}",
                                          command.call ? "call has returned" : "command has exited",
                                          left));
    note_delays();
  }
  if (!is_watching() || checkpointer_.is_suspended()) start_watching();
  if (Clock::now() < next_look_) return true;
  if (have_idled(environment)) return false;
  start_watching();
  return true;
}

// Without an answer they count as working, since to end real work is the worse mistake.
bool Leftovers::have_work_on_gpu(const Environment& environment) try {
  const std::string program = helper_program("gpuherd-monitor");
  const SpawnRequest request{
      program, {program, "look"}, environment, {kNullDevice, kNullDevice, kNullDevice}};
  return supervisor_.run_helper(request, std::chrono::minutes(1)) != W_EXITCODE(kExitIdle, 0);
} catch (const Error&) {
  return true;
}

}  // namespace gpuherd
