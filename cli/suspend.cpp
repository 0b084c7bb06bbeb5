#include <algorithm>
#include <thread>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {

int suspend_command(CommandLine& line) {
  std::vector<std::string> names;
  bool json = false;
  line.jobs(names).json(json).footer("`gpuherd release` brings them back.").parse();
  if (names.empty()) fail("name the jobs to suspend");

  Queue queue;
  const JobRanges chosen = queue.suspend(queue.select(names));
  if (chosen.empty())
    fail("no command or call of those is running; `gpuherd hold` keeps a job from starting");
  const auto is_leaving = [](const JobReport& job) {
    return job.state == JobState::running && job.held && !job.suspended;
  };
  std::vector<JobReport> jobs;
  while (std::ranges::any_of(jobs = queue.reports(chosen), is_leaving))
    std::this_thread::sleep_for(std::chrono::milliseconds(20));

  std::vector<JobId> suspended;
  for (const JobReport& job : jobs) {
    if (job.suspended) {
      suspended.push_back(job.id);
    } else if (job.state == JobState::running && !job.why_not_suspended.empty()) {
      tell(fmt::format("job {} could not be suspended: {}", job.id.value, job.why_not_suspended));
    } else {
      tell(fmt::format("job {} is {} now{}", job.id.value, name_of(job.state),
                       job.reason.empty() ? "" : ": " + job.reason));
    }
  }
  if (json || !suspended.empty())
    report_change(queue, json ? chosen : to_ranges(suspended), "suspended", json);
  return suspended.size() == jobs.size() ? 0 : kExitJobFailed;
}

}  // namespace gpuherd
