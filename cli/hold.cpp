// `hold` and `release`.

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/queue_choice.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

int set_held(CommandLine& line, bool held) {
  std::vector<std::string> names;
  bool all = false;
  bool json = false;
  QueueChoice choice(line);
  line.jobs(names)
      .flag("--all", all, held ? "Every job that waits" : "Every held or suspended job")
      .json(json)
      .parse();
  if (names.empty() != all)
    fail("either name the jobs to {}, or give --all", held ? "hold" : "release");

  Queue queue = choice.open();
  const JobRanges chosen = queue.select(names, Select::Scope::unfinished);
  const JobRanges changed = queue.set_held(chosen, held);
  report_change(queue, json ? chosen : changed, held ? "held" : "released", json);
  const std::uint64_t running =
      held && !chosen.empty() ? queue.overview(chosen, 0).tally[JobState::running] : 0;
  if (running > 0) tell(fmt::format("{} had started, and will go on", counted(running, "job")));
  return 0;
}

}  // namespace

int hold_command(CommandLine& line) {
  return set_held(line, true);
}
int release_command(CommandLine& line) {
  return set_held(line, false);
}

}  // namespace gpuherd
