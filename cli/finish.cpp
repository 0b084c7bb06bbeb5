#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/common/fail.hpp"

namespace gpuherd {

int finish_command(CommandLine& line) {
  std::vector<std::string> names;
  bool json = false;
  QueueChoice choice(line);
  line.jobs(names).json(json).parse();
  if (names.empty()) fail("name the jobs to finish");

  Queue queue = choice.open();
  const JobRanges finished = queue.finish(queue.select(names));
  if (finished.empty())
    fail("none of those is a running command or call; `gpuherd cancel` ends any job");
  queue.wait(finished, {.only_cancelled = true});
  queue.for_each_job(finished, [](const JobReport& job) {
    if (is_finished(job.state) && job.state != JobState::succeeded)
      fail("job {} is {} all the same: {}", job.id.value, name_of(job.state),
           job.reason.empty() ? "it had not begun" : job.reason);
  });
  report_change(queue, finished, "finished", json);
  return 0;
}

}  // namespace gpuherd
