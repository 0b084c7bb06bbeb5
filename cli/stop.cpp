#include "gpuherd/cli/commands.hpp"
#include "gpuherd/client/output/json_writer.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

int stop_command(CommandLine& line) {
  bool drain = false;
  bool cancel = false;
  bool as_json = false;
  line.flag("--drain", drain, "Let running jobs finish first")
      .flag("--cancel", cancel, "Cancel running jobs first")
      .json(as_json)
      .parse();

  if (drain && cancel) fail("give either --drain or --cancel");
  Stop::Mode mode = drain ? Stop::Mode::drain : Stop::Mode::leave_running;
  if (cancel) mode = Stop::Mode::cancel;
  const std::optional<Tally> stopped = Queue().stop(mode);
  const Tally left = stopped.value_or(Tally{});
  if (as_json) {
    JsonWriter json;
    json.object([&] {
      json.member("stopped", stopped.has_value());
      json.member("running", left[JobState::running]);
      json.member("queued", left[JobState::queued]);
    });
    print(json.take());
    return 0;
  }
  print(stopped ? "the dispatcher has stopped\n" : "no dispatcher is running\n");
  if (left[JobState::running] > 0) {
    print(
        fmt::format("{} running: commands go on and are adopted by the next dispatcher; kernel "
                    "jobs start over then\n",
                    counted(left[JobState::running], "job")));
  }
  if (left[JobState::queued] > 0) {
    print(
        fmt::format("{} queued: kept for the next dispatcher, which any command such as "
                    "`gpuherd status` starts\n",
                    counted(left[JobState::queued], "job")));
  }
  return 0;
}

}  // namespace gpuherd
