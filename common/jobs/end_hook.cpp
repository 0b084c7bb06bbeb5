#include "gpuherd/common/jobs/end_hook.hpp"

#include <sys/wait.h>

#include <filesystem>

#include <fmt/core.h>

#include "gpuherd/common/jobs/ranges.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/shell/shell_call.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr int kExitTimedOut = 124;
constexpr const char* kWrapper = R"(
if [ -n "$1" ] && ! (set -C; : >"$1") && [ -e "$1" ]; then exit 0; fi
command exec >>"$2" 2>&1
umask "$3"
cd "$4" || exit
shift 4
command -p timeout -k 5 "$@"
)";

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
  std::vector<std::string> arguments{"sh",
                                     "-c",
                                     kWrapper,
                                     "on_end",
                                     marker,
                                     log,
                                     fmt::format("{:o}", submitter.umask),
                                     hook.folder,
                                     std::to_string(kMaxEndHookTime.count())};
  for (std::string& word : call_for(work).arguments) arguments.push_back(std::move(word));
  return start_child({"/bin/sh",
                      std::move(arguments),
                      std::move(environment),
                      {kNullDevice, kNullDevice, kNullDevice},
                      "",
                      SpawnRequest::Group::own_session,
                      submitter.limits ? &*submitter.limits : nullptr});
}

std::string judge_end_hook(int wait_status, const std::string& log) {
  std::error_code absent;
  const bool printed = !std::filesystem::is_empty(log, absent) && !absent;
  if (!printed) std::filesystem::remove(log, absent);
  if (wait_status == 0) return "";
  const bool timed_out = wait_status == W_EXITCODE(kExitTimedOut, 0);
  return fmt::format("on_end {}{}",
                     timed_out ? "timed out after " + format_duration(kMaxEndHookTime)
                               : describe_exit(wait_status),
                     printed ? "; see " + log : "");
}

}  // namespace gpuherd
