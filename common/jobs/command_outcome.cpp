#include "gpuherd/common/jobs/command_outcome.hpp"

#include <sys/wait.h>

#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {

Verdict judge_attempt(const std::optional<CommandEnded>& outcome, JobReport& report) {
  using Cause = CommandEnded::Cause;
  if (!outcome || outcome->cause == Cause::interrupted) {
    return {JobState::lost,
            "its keeper process or the machine went down; `gpuherd retry` runs it again"};
  }
  report.finished_at = outcome->finished_at;
  report.warnings.insert(report.warnings.end(), outcome->warnings.begin(), outcome->warnings.end());
  report.command_timed_out = outcome->cause == Cause::timed_out;
  report.result = outcome->result;
  const int status = outcome->wait_status;
  if (WIFSIGNALED(status)) {
    report.signal = WTERMSIG(status);
  } else {
    report.exit_code = WEXITSTATUS(status);
  }
  if (outcome->cause == Cause::own_accord && status == 0) return {JobState::succeeded};
  if (outcome->cause == Cause::cancelled) return {JobState::cancelled};
  report.output_tail = outcome->output_tail;
  return {JobState::failed, outcome->problem.empty() ? describe_exit(status) : outcome->problem};
}

}  // namespace gpuherd
