#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/cli/submission.hpp"
#include "gpuherd/client/output/json_reports.hpp"
#include "gpuherd/client/output/terminal.hpp"

namespace gpuherd {

int submit_command(CommandLine& line) {
  SubmitOptions options(line);
  ResumeOption resume(line);
  QueueChoice choice(line);
  line.parse();
  Queue queue = choice.open();
  Submission submission = read_submission(options, queue);
  JobRanges jobs = resume.apply(queue, submission, options);
  if (!submission.jobs.empty()) {
    if (queue.started_dispatcher()) tell_notices(queue);
    tell_if_paused(queue);
    jobs.push_back(queue.submit(std::move(submission)));
  }
  print_queued(queue, merge_ranges(std::move(jobs)), options.json);
  return 0;
}

}  // namespace gpuherd
