#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/foreground.hpp"
#include "gpuherd/cli/interrupts.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/submission.hpp"
#include "gpuherd/cli/terminal_relay.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

namespace {

// A shell or an interpreter without a script, to which Ctrl-C means something else than to end.
bool opens_a_prompt(const JobSpec& job) {
  const auto& work = std::get<CommandWork>(job.work);
  std::string program = file_name_of(work.arguments[0]);
  program.erase(program.find_last_not_of("0123456789.") + 1);
  return work.log.empty() &&
         is_among(program, {"bash", "sh", "dash", "zsh", "fish", "ksh", "csh", "tcsh", "python",
                            "ipython", "julia", "R"}) &&
         std::all_of(work.arguments.begin() + 1, work.arguments.end(),
                     [](const std::string& word) { return word.starts_with('-'); });
}

bool may_leave_this_host(const JobSpec& job) {
  return std::get<CommandWork>(job.work).nodes > 1 ||
         std::ranges::any_of(job.hosts, [](const std::string& host) { return host != kLocalHost; });
}

}  // namespace

int run_command(CommandLine& line) {
  SubmitOptions options(line);
  ResumeOption resume(line);
  line.parse();
  Queue queue;
  Submission submission = read_submission(options, queue);
  JobRanges jobs = resume.apply(queue, submission, options);
  const bool is_single =
      (options.command || options.call) && !options.makes_sweep() && jobs.empty();
  if (submission.jobs.empty() && jobs.empty()) return report_outcome(queue, {}, {}, options.json);
  if (!is_single || queue.started_dispatcher()) tell_notices(queue);
  tell_if_paused(queue);
  if (is_single && options.command && may_leave_this_host(submission.jobs[0]))
    return run_one_job(queue, std::move(submission), options.json);
  if (is_single && options.command && !options.json && opens_a_prompt(submission.jobs[0]) &&
      TerminalRelay::is_possible())
    return run_in_terminal(queue, std::move(submission.jobs[0]));
  if (is_single && options.command)
    return run_in_foreground(queue, std::move(submission.jobs[0]), options.json);
  if (is_single) return run_one_job(queue, std::move(submission), options.json);

  Interrupts interrupts;
  if (!submission.jobs.empty()) jobs.push_back(queue.submit(std::move(submission)));
  jobs = merge_ranges(std::move(jobs));
  const std::optional<Tally> tally = wait_or_cancel(queue, jobs, interrupts, {}).tally;
  if (!tally) return kExitJobFailed;
  const int status = report_outcome(queue, jobs, *tally, options.json);
  if (tally->total() == count_jobs(jobs)) return status;
  tell("some jobs were removed from the queue before their outcome could be read");
  return kExitJobFailed;
}

}  // namespace gpuherd
