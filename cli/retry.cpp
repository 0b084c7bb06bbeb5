#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/cli/term_options.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

int retry_command(CommandLine& line) {
  std::vector<std::string> names;
  bool failed = false;
  bool json = false;
  bool front = false;
  QueueChoice choice(line);
  line.jobs(names)
      .flag("--failed", failed, "Every failed or lost job that was not run in the foreground")
      .flag("--front", front, "Run them before all others");
  TermOptions terms(line);
  line.json(json).parse();
  const std::optional<JobEdit> edit = terms.edit();

  if (names.empty() && !failed) fail("name the jobs to retry, or give --failed");
  Queue queue = choice.open();
  const JobRanges retried =
      queue.retry(queue.select(names, Select::Scope::failed_in_background), edit, front);
  if (retried.empty() && !failed)
    fail("there is nothing to retry: those jobs have succeeded or are not finished{}",
         edit || front ? "; `gpuherd update` changes those that wait" : "");
  report_change(queue, retried, "queued again", json);
  if (retried.empty()) return 0;
  const std::uint64_t skipped = queue.overview(retried, 0).tally[JobState::skipped];
  if (skipped > 0)
    tell(
        fmt::format("{} skipped again, for a job that has not succeeded; `gpuherd status` names it",
                    counted(skipped, "job")));
  return 0;
}

}  // namespace gpuherd
