#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/cli/term_options.hpp"
#include "gpuherd/client/output/terminal.hpp"

namespace gpuherd {

int update_command(CommandLine& line) {
  std::vector<std::string> names;
  bool front = false;
  bool json = false;
  QueueChoice choice(line);
  line.jobs(names).flag("--front", front, "Run them before all others");
  TermOptions terms(line);
  line.json(json)
      .footer(
          "The word none takes a term away:\n  gpuherd update train --memory 40GiB --timeout none")
      .parse();
  const std::optional<JobEdit> edit = terms.edit();
  if (names.empty() || (!edit && !front))
    fail("name the jobs, and what to change, as in `gpuherd update 7 --memory 40GiB`");

  Queue queue = choice.open();
  const JobRanges chosen = queue.select(names);
  const JobRanges updated = queue.update(chosen, edit.value_or(JobEdit{}), front);
  const JobRanges others = without(chosen, updated);
  const Tally left = others.empty() ? Tally{} : queue.overview(others, 0).tally;
  if (updated.empty())
    fail(
        "only a job that waits can be changed, and those are: {}. `gpuherd retry` takes the same "
        "options for one that has failed or been cancelled",
        left.text());
  report_change(queue, updated, "updated", json);
  if (left.total() > 0) tell("left as they are: " + left.text());
  return 0;
}

}  // namespace gpuherd
