#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/foreground.hpp"
#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/submission.hpp"
#include "gpuherd/cli/terminal_relay.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {

int shell_command(CommandLine& line) {
  std::optional<std::string> time;
  line.value("--for", "TIME", time, "How long it may last; 1h by default");
  SubmitOptions options(line, SubmitOptions::Form::one_command);
  line.footer("Runs $SHELL, or the command after \"--\".").parse();
  if (!TerminalRelay::is_possible()) fail("shell needs a terminal; scripts can use `gpuherd run`");
  if (!options.command) {
    options.command = {{environment_variable("SHELL").value_or("bash")}};
    options.name = options.name.value_or("shell");
  }

  Queue queue;
  JobSpec job = std::move(read_submission(options, queue).jobs.at(0));
  if (time && job.timeout) fail("--for and --timeout say the same; give one of them");
  if (!job.timeout) job.timeout = parse_duration(time.value_or("1h"));
  if (!std::get<CommandWork>(job.work).log.empty())
    fail("a shell writes to its terminal, and has no --log");
  if (queue.started_dispatcher()) tell_notices(queue);
  tell_if_paused(queue);
  return run_in_terminal(queue, std::move(job));
}

}  // namespace gpuherd
