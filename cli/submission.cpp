#include "gpuherd/cli/submission.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobfile/command_checks.hpp"
#include "gpuherd/common/jobfile/job_file.hpp"
#include "gpuherd/common/jobfile/job_reader.hpp"
#include "gpuherd/common/jobfile/lines_file.hpp"
#include "gpuherd/common/jobfile/shell_text.hpp"
#include "gpuherd/common/jobfile/size_budget.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

Submission one_command(const std::vector<std::string>& words,
                       const std::optional<std::string>& given_name) {
  if (words.empty() || words[0].empty()) fail("there is no command after \"--\"");
  const std::string name =
      given_name.value_or(shortened(file_name_of(words[0]), kLongestDefaultName));
  return {{{name, CommandWork{.arguments = words, .folder = current_folder()}}}, {{name, 1}}};
}

void apply_to_command(const JobOptions& options, CommandWork& command) {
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
  return load_job_file(path, [&](const std::string& name) {
    queue.dispatcher();  // A failure to start one is no answer about the name.
    try {
      return !queue.select({name}).empty();
    } catch (const Error&) {
      return false;
    }
  });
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

Submission read_submission(const Call& call) {
  const std::size_t sources = call.operands.size() + (call.lines ? 1 : 0) + (call.command ? 1 : 0);
  if (sources != 1) fail("give one job file, or --lines FILE, or a command after \"--\"");
  if (call.job.name && (call.job.name->empty() || call.job.name->size() > kMaxNameBytes)) {
    fail("a name has 1 to {} bytes", kMaxNameBytes);
  }
  if (call.job.name && !call.operands.empty())
    fail("--name is for commands; a job file names its own jobs");
  if (call.job.shell && call.command)
    fail("--shell is for --lines and command strings; what follows \"--\" is run as it is");
  if (call.job.shell && !call.lines && !is_bourne_shell(*call.job.shell))
    fail("a job file's values are quoted for sh; name another language with its \"shell\" key");
  if (call.job.folder && !file_exists(*call.job.folder + "/."))
    fail("the folder {} does not exist", *call.job.folder);

  Submission submission = call.command ? one_command(*call.command, call.job.name) : Submission();
  if (call.lines) submission = load_lines(*call.lines, call.job.name);
  if (!call.operands.empty()) submission = read_operand(call.operands[0]);
  SizeBudget budget;
  for (JobSpec& job : submission.jobs) {
    apply(call.job, job);
    budget.charge(job);
  }
  tell_warnings(submission);
  return submission;
}

}  // namespace gpuherd
