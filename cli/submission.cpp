#include "gpuherd/cli/submission.hpp"

#include "gpuherd/cli/program.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobfile/job_file.hpp"
#include "gpuherd/common/jobfile/job_reader.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kLongestDefaultName = 64;

Submission one_command(const std::vector<std::string>& words,
                       const std::optional<std::string>& given_name) {
  if (words.empty() || words[0].empty()) fail("there is no command after \"--\"");
  const std::string name =
      given_name.value_or(shortened(file_name_of(words[0]), kLongestDefaultName));
  return {{{name, CommandWork{.arguments = words, .folder = current_folder()}}}, {{name, 1}}};
}

Submission one_command_per_line(const std::string& path,
                                const std::optional<std::string>& given_name) {
  const std::string text = read_text_file(path, kMaxJobFileBytes);
  if (text.find('\0') != std::string::npos)
    fail("{} is not a text file: it holds a zero byte", path);
  const std::string name = given_name.value_or(
      path == "-" ? "lines" : shortened(file_name_of(path), kLongestDefaultName));
  const std::string folder = current_folder();
  Submission submission;
  std::size_t number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    ++number;
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    if (submission.jobs.size() == kMaxJobsPerFile)
      fail("{} has more than the limit of {} jobs", path, with_commas(kMaxJobsPerFile));
    submission.jobs.push_back(
        {fmt::format("{}[{}]", name, number),
         CommandWork{.arguments = {"/bin/sh", "-c", std::string(line)}, .folder = folder}});
  }
  submission.groups.push_back({name, submission.jobs.size()});
  return submission;
}

void apply_to_command(const JobOptions& options, CommandWork& command) {
  if (options.gpus)
    command.gpus =
        static_cast<std::uint32_t>(parse_option("--gpus", *options.gpus, 0, kMaxDevices));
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

// A script or a list of commands is easily given where a job file belongs.
Submission read_operand(const std::string& path) {
  try {
    return read_job_file(path);
  } catch (const Error& error) {
    if (path == "-" || to_lower(path).find(".json") != std::string::npos) throw;
    fail("{}\nA program goes after \"--\", and a file with a command on each line after --lines.",
         error.what());
  }
}

}  // namespace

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

Submission read_submission(const Call& call) {
  const std::size_t sources = call.operands.size() + (call.lines ? 1 : 0) + (call.command ? 1 : 0);
  if (sources != 1) fail("give one job file, or --lines FILE, or a command after \"--\"");
  if (call.job.name && (call.job.name->empty() || call.job.name->size() > kMaxNameBytes)) {
    fail("a name has 1 to {} bytes", kMaxNameBytes);
  }
  if (call.job.name && !call.operands.empty())
    fail("--name is for commands; a job file names its own jobs");
  if (call.job.folder && !file_exists(*call.job.folder + "/."))
    fail("the folder {} does not exist", *call.job.folder);

  Submission submission = call.command ? one_command(*call.command, call.job.name) : Submission();
  if (call.lines) submission = one_command_per_line(*call.lines, call.job.name);
  if (!call.operands.empty()) submission = read_operand(call.operands[0]);
  for (JobSpec& job : submission.jobs) apply(call.job, job);
  return submission;
}

}  // namespace gpuherd
