#include <fmt/core.h>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

int clean_command(CommandLine& line) {
  std::vector<std::string> names;
  bool as_json = false;
  line.jobs(names).json(as_json).parse();

  Queue queue;
  const JobRanges chosen = queue.select_for_removal(names);
  const std::uint64_t removed = count_jobs(queue.clean(chosen));
  const Tally left = chosen.empty() ? Tally() : queue.overview(chosen, 0).tally;
  if (const std::uint64_t kept = left.total() - left.unfinished();
      kept > 0 && left.unfinished() > 0)
    tell(fmt::format(
        "kept {}, for the sake of unfinished ones of the same sweep or name; to remove such a job "
        "now, give its id",
        counted(kept, "finished job")));
  JsonWriter json;
  json.object([&] { json.member("removed", removed); });
  print(as_json ? json.take() : fmt::format("removed {}\n", counted(removed, "finished job")));
  return 0;
}

}  // namespace gpuherd
