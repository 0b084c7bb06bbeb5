#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {

int retry_command(const Call& call) {
  if (call.operands.empty() && !call.failed) fail("name the jobs to retry, or give --failed");
  Queue queue;
  const JobRanges retried = queue.retry(queue.select(call.operands, Select::Scope::failed));
  if (retried.empty() && !call.failed)
    fail("there is nothing to retry: those jobs have succeeded or are not finished");
  report_change(queue, retried, "queued again", call.json);
  return 0;
}

}  // namespace gpuherd
