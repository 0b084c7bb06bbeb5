#include "gpuherd/cli/command_line.hpp"

#include <algorithm>

#include <CLI/CLI.hpp>

#include "gpuherd/cli/commands.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/version.hpp"

namespace gpuherd {
namespace {

// Thin over CLI11, so that the table of commands below reads as one.
class Options {
 public:
  Options(CLI::App& app, Call& call) : app_(app), call_(call) {}

  Options& flag(const char* name, bool& set, const char* help) {
    app_.add_flag(name, set, help);
    return *this;
  }
  Options& value(const char* name, const char* placeholder, std::optional<std::string>& given,
                 const char* help) {
    app_.add_option_function<std::string>(
            name, [&given](const std::string& text) { given = text; }, help)
        ->type_name(placeholder);
    return *this;
  }
  // One value each time, which may be repeated.
  Options& values(const char* name, const char* placeholder, std::vector<std::string>& given,
                  const char* help) {
    app_.add_option(name, given, help)->type_name(placeholder)->allow_extra_args(false);
    return *this;
  }
  Options& operands(const char* name, const char* help) {
    app_.add_option(name, call_.operands, help)->type_name("");
    return *this;
  }
  Options& jobs() { return operands("JOB", "An id, a range such as 3-9, or a name"); }
  Options& json() { return flag("--json", call_.json, "Print one JSON object"); }

  Options& what_to_run() {
    JobOptions& job = call_.job;
    app_.footer("Give a job file, --lines, or a command after \"--\":\n  gpuherd " +
                app_.get_name() + " --memory 20GiB -- python train.py");
    return operands("FILE", "A job file; - is standard input")
        .value("--lines", "FILE", call_.lines, "One shell command per line; - is standard input")
        .value("--name", "NAME", job.name, "What to call the job")
        .value("--gpus", "N", job.gpus, "Devices that a command gets: 1 by default, 0 for none")
        .value("--memory", "SIZE", job.memory, "GPU memory per device; with it, jobs share a card")
        .values("--devices", "DEVICE,...", job.devices,
                "Devices it may use, in order of preference")
        .values("--after", "JOB,...", job.after, "Jobs that must succeed first")
        .value("--priority", "N", job.priority, "Higher runs first")
        .value("--retries", "N", job.retries, "Extra attempts after a failure")
        .value("--timeout", "TIME", job.timeout, "Limit per attempt, such as 90s or 2h")
        .values("--env", "NAME=VALUE", job.variables, "A variable for the command")
        .value("--cwd", "FOLDER", job.folder, "Where the command runs")
        .json();
  }

 private:
  CLI::App& app_;
  Call& call_;
};

struct Command {
  const char* name;
  const char* summary;
  int (*run)(const Call&);
  void (*declare)(Options&, Call&);
  bool takes_command = false;
};

const std::vector<Command>& commands() {
  const auto some_jobs = [](Options& options, Call& /*call*/) { options.jobs().json(); };
  const auto some_devices = [](Options& options, Call& /*call*/) {
    options.operands("DEVICE", "An id, a UUID or an index; without any, the whole queue").json();
  };
  const auto what_to_run = [](Options& options, Call& /*call*/) { options.what_to_run(); };
  static const std::vector<Command> table{
      {"devices", "List the devices in PCI order", devices_command,
       [](Options& options, Call& call) {
         options.flag("-l,--long", call.long_form, "Show every property").json();
       }},
      {"run", "Run a job file or a command, and wait for it", run_command, what_to_run, true},
      {"submit", "Queue a job file or a command, and print the ids", submit_command, what_to_run,
       true},
      {"check", "Validate a job file and list its jobs", check_command,
       [](Options& options, Call& /*call*/) { options.operands("FILE", "A job file").json(); }},
      {"wait", "Wait for some jobs, or for all unfinished ones", wait_command, some_jobs},
      {"status", "Show devices and jobs, and why a job waits or failed", status_command, some_jobs},
      {"logs", "Print a command's output", logs_command,
       [](Options& options, Call& call) {
         options.jobs().flag("-f,--follow", call.follow, "Go on until the job ends");
       }},
      {"cancel", "End jobs that are queued or running", cancel_command,
       [](Options& options, Call& call) {
         options.jobs().flag("--all", call.all, "Every unfinished job").json();
       }},
      {"retry", "Queue jobs again that did not succeed", retry_command,
       [](Options& options, Call& call) {
         options.jobs().flag("--failed", call.failed, "Every failed or lost job").json();
       }},
      {"clean", "Remove finished jobs and their logs", clean_command, some_jobs},
      {"pause", "Stop handing out work; running jobs go on", pause_command, some_devices},
      {"resume", "Hand out work again", resume_command, some_devices},
      {"serve", "Run the dispatcher in the foreground", serve_command,
       [](Options& options, Call& call) {
         options.values("--devices", "all|DEVICE,...", call.job.devices, "The devices to use");
       }},
      {"stop", "End the dispatcher; its jobs are kept", stop_command,
       [](Options& options, Call& call) {
         options.flag("--drain", call.drain, "Let running jobs finish first")
             .flag("--cancel", call.cancel, "Cancel running jobs first")
             .json();
       }},
  };
  return table;
}

void refuse_unknown_command(const std::string& word) {
  std::vector<std::string> names;
  for (const Command& command : commands()) names.emplace_back(command.name);
  if (word.starts_with('-') || std::ranges::find(names, word) != names.end()) return;
  fail("there is no command \"{}\"{}", word, suggest(word, names));
}

}  // namespace

int run_command_line(std::vector<std::string> arguments) {
  Call call;
  if (const auto dashes = std::ranges::find(arguments, "--"); dashes != arguments.end()) {
    call.command.emplace(dashes + 1, arguments.end());
    arguments.erase(dashes, arguments.end());
  }
  if (arguments.empty() || arguments[0] == "help") {
    arguments.erase(arguments.begin(), arguments.begin() + (arguments.empty() ? 0 : 1));
    arguments.emplace_back("--help");
  }
  const std::string word = arguments[0];
  refuse_unknown_command(word);

  CLI::App app("gpuherd runs kernels and commands on all the GPUs of a machine.", "gpuherd");
  app.set_version_flag("--version",
                       fmt::format("gpuherd {} ({})", version(), built_in_back_ends()));
  app.footer("`gpuherd COMMAND --help` explains a command; `man gpuherd` has the rest.");
  app.require_subcommand(1);
  const Command* chosen = nullptr;
  for (const Command& command : commands()) {
    // Declaring them all would be a good part of the time that a short job takes.
    if (command.name != word && !word.starts_with('-')) continue;
    Options options(*app.add_subcommand(command.name, command.summary), call);
    command.declare(options, call);
    if (command.name == word) chosen = &command;
  }
  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const bool may_lack_dashes = chosen != nullptr && chosen->takes_command && !call.command;
    fail("{}; {}see `gpuherd {}--help`", error.what(),
         may_lack_dashes ? "a command goes after \"--\"; " : "",
         chosen != nullptr ? word + " " : "");
  }
  if (chosen == nullptr) fail("the command comes first; see `gpuherd --help`");
  if (call.command && !chosen->takes_command) {
    call.operands.insert(call.operands.end(), call.command->begin(), call.command->end());
  }
  return chosen->run(call);
}

}  // namespace gpuherd
