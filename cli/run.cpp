#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/foreground.hpp"
#include "gpuherd/cli/interrupts.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/cli/submission.hpp"

namespace gpuherd {

int run_command(CommandLine& line) {
  SubmitOptions options(line);
  line.parse();
  Queue queue;
  Submission submission = read_submission(options, queue);
  const bool is_single = (options.command || options.call) && !options.makes_sweep();
  if (submission.jobs.empty()) return report_outcome(queue, {}, {}, options.json);
  if (!is_single || queue.started_dispatcher()) tell_notices(queue);
  tell_if_paused(queue);
  if (is_single && options.command)
    return run_in_foreground(queue, std::move(submission.jobs[0]), options.json);
  if (is_single) return run_one_call(queue, std::move(submission), options.json);

  Interrupts interrupts;
  const JobRanges jobs{queue.submit(std::move(submission))};
  const std::optional<Tally> tally = wait_or_cancel(queue, jobs, interrupts, {}).tally;
  if (!tally) return kExitJobFailed;
  const int status = report_outcome(queue, jobs, *tally, options.json);
  if (tally->total() == count_jobs(jobs)) return status;
  tell("some jobs were removed from the queue before their outcome could be read");
  return kExitJobFailed;
}

}  // namespace gpuherd
