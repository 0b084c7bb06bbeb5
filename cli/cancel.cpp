#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {

int cancel_command(const Call& call) {
  if (call.operands.empty() != call.all) fail("either name the jobs to cancel, or give --all");
  Queue queue;
  const JobRanges chosen = queue.select(call.operands, Select::Scope::unfinished);
  const JobRanges cancelled = queue.cancel(chosen);
  // So that their devices are free when this returns.
  queue.wait(cancelled);
  report_change(queue, call.json ? chosen : cancelled, "cancelled", call.json);
  return 0;
}

}  // namespace gpuherd
