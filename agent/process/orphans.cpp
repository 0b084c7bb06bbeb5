#include "gpuherd/agent/process/orphans.hpp"

#include <csignal>
#include <thread>
#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"

namespace gpuherd {
namespace {

using std::chrono::milliseconds;

constexpr std::chrono::seconds kTimeToSpawn{5};

}  // namespace

void Orphans::find_by_marks() {
  bool session_is_the_jobs = !died_unseen_;
  const milliseconds began = record_.warm_since.value_or(record_.started);
  for (const ProcessEntry& process : list_processes()) {
    if (process.started + kTimeToSpawn < began) continue;
    const Environment variables = variables_of(process.pid);
    const bool bears_key = !record_.job_key.empty() && job_key_in(variables) == record_.job_key;
    if (bears_key && process.pid != getpid()) known_[process.pid] = process.started;
    if (process.session != record_.keeper_pid) continue;
    session_is_the_jobs =
        session_is_the_jobs || process.started < began + kTimeToSpawn ||
        variables.get("GPUHERD_JOB_ID") == std::to_string(record_.attempt.job.value);
  }
  if (!session_is_the_jobs) record_.keeper_pid = 0;
}

// Before any is killed, since its children then go to another parent.
void Orphans::follow_up() {
  std::multimap<pid_t, ProcessEntry> children;
  std::vector<ProcessEntry> found;
  for (const ProcessEntry& process : list_processes()) {
    if (process.has_ended()) continue;
    const auto known = known_.find(process.pid);
    if ((known != known_.end() && known->second == process.started) ||
        (record_.keeper_pid != 0 && process.session == record_.keeper_pid)) {
      found.push_back(process);
    } else {
      children.emplace(process.parent, process);
    }
  }
  for (known_.clear(); !found.empty();) {
    const ProcessEntry process = found.back();
    found.pop_back();
    known_[process.pid] = process.started;
    while (const auto child = children.extract(process.pid)) found.push_back(child.mapped());
  }
}

void Orphans::kill_all(milliseconds limit) {
  if (!std::exchange(has_searched_, true)) {
    find_by_marks();
    if (record_.container) record_.container->remove();
  }
  for (milliseconds waited{}; follow_up(), !are_gone() && waited < limit;) {
    for (const auto& [pid, started] : known_) kill(pid, SIGKILL);
    const milliseconds pause = std::clamp(waited / 4, milliseconds(10), milliseconds(2000));
    std::this_thread::sleep_for(pause);
    waited += pause;
  }
}

}  // namespace gpuherd
