#include "gpuherd/model/jobs/end_hook.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <filesystem>

#include <fmt/core.h>

#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/ranges.hpp"
#include "gpuherd/model/jobs/shell_call.hpp"
#include "gpuherd/model/places.hpp"

namespace gpuherd {
namespace {

JobState overall_state(const Tally& tally) {
  for (const JobState state :
       {JobState::failed, JobState::lost, JobState::cancelled, JobState::skipped}) {
    if (tally[state] > 0) return state;
  }
  return JobState::succeeded;
}

}  // namespace

Process EndHookCall::start(const Submitter& submitter) const {
  const JobReport job = only_job.value_or(JobReport{});
  Environment environment = submitter.environment;
  environment.set("GPUHERD_JOB_ID", format_range(jobs));
  environment.set("GPUHERD_JOB_NAME", name);
  environment.set("GPUHERD_STATE", name_of(overall_state(tally)));
  environment.set("GPUHERD_SUMMARY", tally.text());
  environment.set("GPUHERD_JOBS", std::to_string(tally.total()));
  environment.set("GPUHERD_SUCCEEDED", std::to_string(tally[JobState::succeeded]));
  environment.set("GPUHERD_FAILED",
                  std::to_string(tally[JobState::failed] + tally[JobState::lost]));
  environment.set("GPUHERD_EXIT_CODE", job.exit_code ? std::to_string(*job.exit_code) : "");
  environment.set("GPUHERD_REASON", job.reason);
  environment.set("GPUHERD_LOG", job.log);

  CommandWork work;
  work.set_text(with_job_id(hook.command, jobs.first), "");
  ShellCall shell = call_for(work);
  shell.hide_script();
  environment.set_all(shell.variables);
  environment.set("PWD", hook.folder);
  environment.unset("GPUHERD_ATTEMPT");
  const std::string program = helper_program("gpuherd-keeper");
  std::vector<std::string> arguments{program,
                                     "on_end",
                                     marker,
                                     log,
                                     std::to_string(most_log_bytes),
                                     std::to_string(submitter.umask),
                                     hook.folder};
  arguments.insert(arguments.end(), shell.arguments.begin(), shell.arguments.end());
  try {
    const auto [ours, theirs] = socket_pair();
    Process process = start_child({program,
                                   std::move(arguments),
                                   std::move(environment),
                                   {theirs.get(), kNullDevice, kNullDevice},
                                   "",
                                   SpawnRequest::Group::own_session,
                                   submitter.limits ? &*submitter.limits : nullptr});
    // It waits for this byte, since a process that cannot be watched is killed again.
    send(ours.get(), "", 1, MSG_NOSIGNAL);
    return process;
  } catch (const SpawnError& error) {
    if (!error.is_shortage()) throw;
    throw Shortage(error.what());
  } catch (const Error& error) {
    throw Shortage(error.what());
  }
}

std::string judge_end_hook(int wait_status, const std::string& log) {
  std::error_code absent;
  const bool printed = !std::filesystem::is_empty(log, absent) && !absent;
  if (!printed) std::filesystem::remove(log, absent);
  if (wait_status == 0) return "";
  const bool timed_out = wait_status == W_EXITCODE(kEndHookTimedOut, 0);
  return fmt::format("on_end {}{}",
                     timed_out ? "timed out after " + format_duration(kMaxEndHookTime)
                               : describe_exit(wait_status),
                     printed ? "; see " + log : "");
}

}  // namespace gpuherd
