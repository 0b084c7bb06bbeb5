#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/output/progress_line.hpp"
#include "gpuherd/cli/output/terminal.hpp"

namespace gpuherd {
namespace {

Tally wait_showing_progress(Queue& queue, const JobRanges& jobs) {
  ProgressLine line(true);
  return queue.wait(jobs, {[&](const Progress& progress) { line.show(progress); }})
      .value_or(Tally{});
}

}  // namespace

int wait_command(const Call& call) {
  Queue queue;
  const JobRanges jobs = queue.select(call.operands, Select::Scope::awaitable);
  tell_passed_over(queue, call.operands);
  if (jobs.empty() && !call.json) {
    print("no unfinished jobs\n");
    return 0;
  }
  return report_outcome(queue, jobs, wait_showing_progress(queue, jobs), call.json);
}

}  // namespace gpuherd
