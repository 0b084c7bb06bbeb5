#include "gpuherd/cli/submission.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/jobfile/command_checks.hpp"
#include "gpuherd/jobfile/job_file.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/jobfile/lines_file.hpp"
#include "gpuherd/jobfile/size_budget.hpp"

namespace gpuherd {
namespace {

Submission one_command(const std::vector<std::string>& words,
                       const std::optional<std::string>& given_name) {
  if (words.empty() || words[0].empty()) fail("there is no command after \"--\"");
  const std::string name =
      given_name.value_or(shortened(file_name_of(words[0]), kLongestDefaultName));
  return {{{name, CommandWork{.arguments = words, .folder = current_folder()}}}, {{name, 1}}};
}

Submission one_call(const JobOptions& options) {
  PythonCall call{checked_function_name(*options.call)};
  if (options.kwargs) {
    const JsonDocument document("--kwargs", *options.kwargs);
    try {
      call.kwargs = read_keywords(document.root());
    } catch (const JsonError& error) {
      throw document.explain(error);
    }
  }
  Submission submission = one_command(
      {kDefaultPython}, options.name.value_or(shortened(call.name(), kLongestDefaultName)));
  std::get<CommandWork>(submission.jobs[0].work).call = std::move(call);
  return submission;
}

void apply_to_command(const JobOptions& options, CommandWork& command) {
  if (command.call && options.init) command.call->init = checked_function_name(*options.init);
  if (command.call && options.python) {
    const bool is_path = options.python->find('/') != std::string::npos;
    command.arguments = {is_path ? path_under(current_folder(), *options.python) : *options.python};
  }
  if (options.gpus)
    command.gpus =
        static_cast<std::uint32_t>(parse_option("--gpus", *options.gpus, 0, kMaxDevices));
  if (options.shell && command.shell) command.set_text(command.arguments.back(), *options.shell);
  if (options.memory) command.memory = checked_memory_claim(parse_size(*options.memory));
  if (options.folder) command.folder = path_under(current_folder(), *options.folder);
  for (const std::string& entry : options.variables) {
    if (entry.find('=') == std::string::npos || entry[0] == '=')
      fail("--env takes NAME=VALUE, not \"{}\"", entry);
    command.variables.entries.push_back(entry);
  }
}

void apply(const JobOptions& options, JobSpec& job) {
  if (auto* command = std::get_if<CommandWork>(&job.work)) apply_to_command(options, *command);
  if (options.timeout) job.timeout = parse_duration(*options.timeout);
  if (options.retries)
    job.retries =
        static_cast<std::uint32_t>(parse_option("--retries", *options.retries, 0, kMaxRetries));
  if (options.priority) {
    job.priority = static_cast<std::int32_t>(
        parse_option("--priority", *options.priority, INT32_MIN, INT32_MAX));
  }
  if (!options.devices.empty()) job.devices = split_commas(options.devices);
  for (std::string& name : split_commas(options.after)) job.after.emplace_back(std::move(name));
}

// Its `after` may also name jobs in the queue.
Submission read_job_file(const std::string& path) {
  Queue queue;
  return load_job_file(path, [&](const std::string& name) { return queue.has_job(name); });
}

// A script or a list of commands is easily given where a job file belongs.
Submission read_operand(const std::string& path) {
  try {
    return read_job_file(path);
  } catch (const Error& error) {
    if (path == "-" || to_lower(path).find(".json") != std::string::npos) throw;
    if (is_a_command(path))
      fail(
          "a \"--\" is missing: {} is a program, which goes after \"--\"; a file with a command on "
          "each line goes after --lines",
          path);
    fail("{}\nA program goes after \"--\", and a file with a command on each line after --lines.",
         error.what());
  }
}

void tell_warnings(const Submission& submission) {
  std::ranges::for_each(submission.warnings, tell);
  std::ranges::for_each(check_commands(submission.jobs, Environment::current()), tell);
  std::set<std::string> awaited;
  for (const JobSpec& job : submission.jobs) {
    for (const Dependency& dependency : job.after) {
      if (const auto* name = std::get_if<std::string>(&dependency)) awaited.insert(*name);
    }
  }
  Queue queue;
  tell_passed_over(queue, {awaited.begin(), awaited.end()});
}

}  // namespace

JobOptions parse_job_options(CommandLine& line, bool takes_command) {
  JobOptions job;
  line.file(job.file, "A job file; - is standard input")
      .value("--lines", "FILE", job.lines, "One shell command per line; - is standard input")
      .value("--call", "FILE.py:FUNCTION", job.call, "A Python function, run in a warm process")
      .value("--init", "FILE.py:FUNCTION", job.init, "What that process runs once, at its start")
      .value("--kwargs", "JSON", job.kwargs, "The call's keyword arguments")
      .value("--python", "PROGRAM", job.python, "The call's interpreter; python3 by default")
      .value("--name", "NAME", job.name, "What to call the job")
      .value("--gpus", "N", job.gpus, "Devices that a command gets: 1 by default, 0 for none")
      .value("--memory", "SIZE", job.memory, "GPU memory per device; with it, jobs share a card")
      .values("--devices", "DEVICE,...", job.devices, "Devices it may use, in order of preference")
      .values("--after", "JOB,...", job.after, "Jobs that must succeed first")
      .value("--priority", "N", job.priority, "Higher runs first")
      .value("--retries", "N", job.retries, "Extra attempts after a failure")
      .value("--timeout", "TIME", job.timeout, "Limit per attempt, such as 90s or 2h")
      .values("--env", "NAME=VALUE", job.variables, "A variable for the command")
      .value("--cwd", "FOLDER", job.folder, "Where the command runs")
      .value("--shell", "PROGRAM", job.shell,
             "What runs lines and command strings; bash by default")
      .json(job.json);
  if (takes_command) {
    line.command(job.command)
        .footer(
            "Give a job file, --lines, --call, or a command after \"--\":\n  gpuherd run --memory "
            "20GiB -- "
            "python train.py");
  }
  line.parse();
  return job;
}

Submission read_submission(const JobOptions& options) {
  const std::size_t sources = (options.file ? 1 : 0) + (options.lines ? 1 : 0) +
                              (options.command ? 1 : 0) + (options.call ? 1 : 0);
  if (sources != 1)
    fail("give one job file, or --lines FILE, or --call FUNCTION, or a command after \"--\"");
  if (options.kwargs && !options.call) fail("--kwargs is for --call");
  if ((options.init || options.python) && !options.call && !options.file)
    fail("--init and --python are for --call, and for the calls of a job file");
  if (options.name && (options.name->empty() || options.name->size() > kMaxNameBytes)) {
    fail("a name has 1 to {} bytes", kMaxNameBytes);
  }
  if (options.name && options.file) fail("--name is for commands; a job file names its own jobs");
  if (options.shell && options.command)
    fail("--shell is for --lines and command strings; what follows \"--\" is run as it is");
  if (options.shell && !options.lines && !is_bourne_shell(*options.shell))
    fail("a job file's values are quoted for sh; name another language with its \"shell\" key");
  if (options.folder && !file_exists(*options.folder + "/."))
    fail("the folder {} does not exist", *options.folder);

  Submission submission =
      options.command ? one_command(*options.command, options.name) : Submission();
  if (options.call) submission = one_call(options);
  if (options.lines) submission = load_lines(*options.lines, options.name);
  if (options.file) submission = read_operand(*options.file);
  SizeBudget budget;
  for (JobSpec& job : submission.jobs) {
    apply(options, job);
    budget.charge(job);
  }
  tell_warnings(submission);
  return submission;
}

}  // namespace gpuherd
