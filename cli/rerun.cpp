#include "gpuherd/client/rerun.hpp"

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/term_options.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

int rerun_command(CommandLine& line) {
  std::vector<std::string> names;
  bool json = false;
  line.jobs(names);
  TermOptions terms(line);
  line.json(json).parse();
  const std::optional<JobEdit> edit = terms.edit();
  if (names.empty()) fail("name the jobs to run again");

  Queue queue;
  const Rerun again = rerun(queue, queue.select(names), edit);
  tell_if_paused(queue);
  if (!again.without_code.empty())
    tell(fmt::format("no code was recorded for {}, so the files are taken as they are now",
                     counted(count_jobs(again.without_code), "job")));
  print_queued(queue, again.jobs, json);
  return 0;
}

}  // namespace gpuherd
