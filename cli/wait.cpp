#include <fmt/core.h>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/progress_line.hpp"
#include "gpuherd/client/output/terminal.hpp"

namespace gpuherd {
namespace {

Tally wait_showing_progress(Queue& queue, const JobRanges& jobs) {
  ProgressLine line(true);
  return queue.wait(jobs, {[&](const Progress& progress) { line.show(progress); }})
      .value_or(Tally{});
}

}  // namespace

int wait_command(CommandLine& line) {
  std::vector<std::string> names;
  bool json = false;
  QueueChoice choice(line);
  line.jobs(names).json(json).parse();

  Queue queue = choice.open();
  const JobRanges jobs = queue.select(names, Select::Scope::awaitable);
  tell_earlier_failures(queue, names);
  int status = 0;
  if (jobs.empty() && !json) {
    print("no unfinished jobs\n");
  } else {
    status = report_outcome(queue, jobs, wait_showing_progress(queue, jobs), json);
  }
  const std::optional<JobId> gone = names.empty() ? queue.take_removed_failure() : std::nullopt;
  if (!gone) return status;
  tell(fmt::format("job {} did not succeed, and was removed before any `wait` had told of it",
                   gone->value));
  return kExitJobFailed;
}

}  // namespace gpuherd
