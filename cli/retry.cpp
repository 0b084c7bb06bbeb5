#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

int retry_command(const Call& call) {
  if (call.operands.empty() && !call.failed) fail("name the jobs to retry, or give --failed");
  Queue queue;
  tell_passed_over(queue, call.operands);
  const JobRanges retried =
      queue.retry(queue.select(call.operands, Select::Scope::failed_in_background));
  if (retried.empty() && !call.failed)
    fail("there is nothing to retry: those jobs have succeeded or are not finished");
  report_change(queue, retried, "queued again", call.json);
  if (retried.empty()) return 0;
  const std::uint64_t skipped = queue.overview(retried, 0).tally[JobState::skipped];
  if (skipped > 0)
    tell(
        fmt::format("{} skipped again, for a job that has not succeeded; `gpuherd status` names it",
                    counted(skipped, "job")));
  return 0;
}

}  // namespace gpuherd
