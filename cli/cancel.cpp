#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {

int cancel_command(CommandLine& line) {
  std::vector<std::string> names;
  bool all = false;
  bool json = false;
  bool no_wait = false;
  QueueChoice choice(line);
  line.jobs(names)
      .flag("--all", all, "Every unfinished job")
      .flag("--no-wait", no_wait, "Return before the jobs have ended")
      .json(json)
      .parse();

  if (names.empty() != all) fail("either name the jobs to cancel, or give --all");
  Queue queue = choice.open();
  const JobRanges chosen = queue.select(names, Select::Scope::unfinished);
  const JobRanges cancelled = queue.cancel(chosen);
  // So that their devices are free when this returns.
  if (!no_wait && !cancelled.empty()) {
    queue.wait(cancelled, {.only_cancelled = true});
    const Overview after = queue.overview(cancelled, 0);
    if (after.tally[JobState::running] > 0 && !after.hosts.empty())
      tell("a job on a host that is unreachable ends once that is back");
  }
  report_change(queue, json ? chosen : cancelled, "cancelled", json);
  return 0;
}

}  // namespace gpuherd
