#include <sys/wait.h>

#include <csignal>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/interrupts.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/output/json_reports.hpp"
#include "gpuherd/cli/output/progress_line.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/cli/submission.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {
namespace {

constexpr int kExitForSignal = 128;
constexpr int kExitTimedOut = 124;

struct Ending {
  std::optional<Tally> tally;  // nothing if a second Ctrl-C cut the cancellation short
  int signal = 0;
};

Ending wait_or_cancel(Queue& queue, const JobRanges& jobs, Interrupts& interrupts,
                      std::optional<JobId> attach) {
  ProgressLine line(!attach);
  const WaitOptions options{[&](const Progress& progress) { line.show(progress); }, interrupts.fd(),
                            attach};
  if (const std::optional<Tally> tally = queue.wait(jobs, options)) return {tally};
  const int signal = interrupts.take();
  queue.cancel(jobs);
  return {queue.wait(jobs, options), signal};
}

int run_in_foreground(Queue& queue, JobSpec command, bool json) {
  if (queue.started_dispatcher()) tell_notices(queue);
  Interrupts interrupts;
  const JobId id = queue.submit_foreground(std::move(command));
  const JobRanges jobs{{id, id}};
  const Ending ending = wait_or_cancel(queue, jobs, interrupts, id);
  if (json) print_jobs_json(queue, jobs);
  if (ending.signal != 0) return kExitForSignal + ending.signal;

  const JobReport job = queue.reports(jobs).at(0);
  for (const std::string& warning : job.warnings) tell("the command " + warning);
  if (job.state == JobState::succeeded) return 0;
  // Like a shell, it has nothing to add to an exit code or a broken pipe.
  if (job.exit_code && job.reason == describe_exit(W_EXITCODE(*job.exit_code, 0)))
    return *job.exit_code;
  if (job.signal != SIGPIPE)
    tell(job.reason.empty() ? "the job was " + name_of(job.state) : job.reason);
  if (job.command_timed_out) return kExitTimedOut;
  if (job.signal) return kExitForSignal + *job.signal;
  return std::max(job.exit_code.value_or(0), kExitJobFailed);
}

}  // namespace

int run_command(const Call& call) {
  Submission submission = read_submission(call);
  Queue queue;
  if (call.command) return run_in_foreground(queue, std::move(submission.jobs[0]), call.json);
  if (submission.jobs.empty()) return report_outcome(queue, {}, {}, call.json);

  tell_notices(queue);
  Interrupts interrupts;
  const JobRanges jobs{queue.submit(std::move(submission))};
  const Ending ending = wait_or_cancel(queue, jobs, interrupts, std::nullopt);
  if (!ending.tally) return kExitJobFailed;
  const int status = report_outcome(queue, jobs, *ending.tally, call.json);
  if (ending.tally->total() == count_jobs(jobs)) return status;
  tell("some jobs were removed from the queue before their outcome could be read");
  return kExitJobFailed;
}

}  // namespace gpuherd
