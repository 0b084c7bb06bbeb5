#include "gpuherd/hosts/agent/holder.hpp"

#include <sys/signalfd.h>

#include <csignal>

#include "gpuherd/client/connection.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/posix/tool.hpp"
#include "gpuherd/hosts/agent/guest_folder.hpp"
#include "gpuherd/hosts/slurm_allocation.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

using Clock = std::chrono::system_clock;

// From the end of the jobs' grace to the limit.
constexpr std::chrono::seconds kTimeToLeave{10};
constexpr std::chrono::minutes kMostIdle{2};

Fd termination_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC));
}

// Without cgroups, a job that has asked for no GPU sees those of others.
bool is_left_without_gpus() {
  if (environment_variable("SLURM_JOB_GPUS") || environment_variable("SLURM_STEP_GPUS"))
    return false;
  const std::string node = environment_variable("SLURMD_NODENAME").value_or(host_name());
  return run_tool(
             {{"sinfo", "--noheader", "--format=%G", "--nodes=" + node}, Environment::current()})
             .find("gpu") != std::string::npos;
}

// Only those that Slurm has given it.
std::vector<std::string> own_devices(const Settings& settings) {
  const DeviceChoice choice =
      choose_devices(discover_devices(Environment::current(), settings.probe_timeout), {});
  if (choice.devices.empty() || is_left_without_gpus())
    fail("Slurm has given it no GPU; ask for some, as with --gres=gpu:1");
  std::vector<std::string> names(choice.devices.size());
  std::ranges::transform(choice.devices, names.begin(), &Device::identity);
  return names;
}

// Ends the jobs that need all of the time that is left for their grace. False if there are no jobs.
bool end_jobs_in_time(const StateFolder& state, const Settings& settings,
                      Clock::time_point closes_at) {
  Queue queue(state);
  queue.never_start_dispatcher();
  const JobRanges jobs = queue.select({}, Select::Scope::unfinished);
  std::vector<JobId> due;
  queue.for_each_job_in_detail(jobs, [&](const JobReport& job, const JobDetails& details) {
    const auto* work = std::get_if<CommandWork>(&details.spec.work);
    if (work != nullptr && work->on_behalf_of &&
        Clock::now() + work->grace.value_or(settings.kill_grace) >= closes_at)
      due.push_back(job.id);
  });
  if (!due.empty()) queue.cancel(to_ranges(due));
  return !jobs.empty();
}

void hold(const AllocationFolder& folder, const Fd& signals) {
  const StateFolder& state = folder.state();
  if (const std::string path = StateFolder::from_environment().settings(); file_exists(path))
    replace_file(state.path() + "/settings.json", read_file(path, kMiB));
  const Settings settings = load_settings(state.settings());
  const std::optional<std::chrono::seconds> left = time_left_in_allocation(Environment::current());
  const Clock::time_point closes_at =
      left ? Clock::now() + *left - kTimeToLeave : Clock::time_point::max();
  const std::vector<std::string> devices = own_devices(settings);
  Connection::open(state, Environment::current(), devices);
  folder.mark_ready(
      left ? std::chrono::duration_cast<std::chrono::microseconds>(closes_at.time_since_epoch())
                 .count()
           : 0);
  // A step in the user's own allocation costs nobody anything.
  const bool may_idle = environment_variable("SLURM_STEP_ID").has_value();
  for (Clock::time_point needed_at = Clock::now();
       may_idle || Clock::now() < needed_at + kMostIdle;) {
    pollfd signalled{signals.get(), POLLIN, 0};
    if (poll_until({&signalled, 1}, std::chrono::steady_clock::now() + std::chrono::seconds(1)) ||
        folder.is_asked_to_leave())
      return;
    try {
      if (end_jobs_in_time(state, settings, closes_at)) needed_at = Clock::now();
    } catch (const DispatcherStopped&) {
      Connection::open(state, Environment::current(), devices);
    }
    if (GuestFolder::is_any_taken(state)) needed_at = Clock::now();
    if (Clock::now() + settings.kill_grace >= closes_at) return;
  }
}

}  // namespace

void hold_allocation(const AllocationFolder& folder) {
  const Fd signals = termination_signals();
  folder.state().prepare();
  std::string problem;
  try {
    hold(folder, signals);
  } catch (const Error& error) {
    problem = error.what();
  }
  folder.mark_closing();
  // Slurm's own signal may end the dispatcher that is asked first.
  for (int tries = 0; tries < 2; ++tries) Queue(folder.state()).stop(Stop::Mode::cancel);
  folder.mark_ended(problem);
}

}  // namespace gpuherd
