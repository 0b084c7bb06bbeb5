#include "gpuherd/cli/submission.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/cli/outcome.hpp"
#include "gpuherd/cli/sweep_option.hpp"
#include "gpuherd/client/output/terminal.hpp"
#include "gpuherd/client/resume.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/command_checks.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/jobfile/lines_file.hpp"

namespace gpuherd {
namespace {

using Kind = JsonValue::Kind;

void declare_option(CommandLine& line, std::string_view name, std::optional<std::string>& given) {
  const JobKey& key = key_named(name);
  line.value(key.option_name().c_str(), key.option, given, key.help);
}

void declare_option(CommandLine& line, std::string_view name, std::vector<std::string>& given) {
  const JobKey& key = key_named(name);
  line.values(key.option_name().c_str(), key.option, given, key.help);
}

JsonValue one_command(const SubmitOptions& options) {
  const std::vector<std::string>& words = *options.command;
  if (words.empty() || words[0].empty()) fail("there is no command after \"--\"");
  return {.kind = Kind::object,
          .items = {list_member("command", words),
                    text_member("name", options.name.value_or(default_name_of_file(words[0])))}};
}

JsonValue one_call(const SubmitOptions& options) {
  JsonValue job{.kind = Kind::object, .items = {text_member("call", *options.call)}};
  if (options.name) job.items.push_back(text_member("name", *options.name));
  if (options.kwargs)
    job.items.emplace_back(JsonDocument("--kwargs", *options.kwargs).root()).key = "kwargs";
  return job;
}

// A script or a list of commands is easily given where a job file belongs.
Submission read_operand(const std::string& path, const GivenOptions& given, Queue& queue) {
  try {
    return load_job_file(path, [&](const std::string& name) { return queue.has_job(name); }, given);
  } catch (const Error& error) {
    if (path == "-" || to_lower(path).find(".json") != std::string::npos) throw;
    if (is_a_command(path))
      fail(
          "a \"--\" is missing: {} is a program, which goes after \"--\"; a file with a command on "
          "each line goes after --lines",
          path);
    fail(
        "{}\nA program goes after \"--\", a file with a command on each line after --lines, and a "
        "table after --each.",
        error.what());
  }
}

void refuse_misplaced_options(const SubmitOptions& options, const JsonValue& terms) {
  const std::size_t sources = (options.file ? 1 : 0) + (options.lines ? 1 : 0) +
                              (options.command ? 1 : 0) + (options.call ? 1 : 0);
  if (sources != 1)
    fail("give one job file, or --lines FILE, or --call FUNCTION, or a command after \"--\"");
  if (options.kwargs && !options.call) fail("--kwargs is for --call");
  if ((find_member(terms, "init") != nullptr || find_member(terms, "python") != nullptr) &&
      !options.call && !options.file)
    fail("--init and --python are for --call, and for the calls of a job file");
  if (options.name && (options.name->empty() || options.name->size() > kMaxNameBytes))
    fail("a name has 1 to {} bytes", kMaxNameBytes);
  if (options.name) refuse_id_as_name(*options.name);
  if (options.name && options.file) fail("--name is for commands; a job file names its own jobs");
  if (options.makes_sweep() && options.lines)
    fail("--sweep, --each and --glob are for a command, a call or a job file, and not for --lines");
  if (options.each == "-" && options.file == "-")
    fail("the job file and the table cannot both be standard input");

  const JsonValue* shell = find_member(terms, "shell");
  if (shell != nullptr && options.command)
    fail("--shell is for --lines and command strings; what follows \"--\" is run as it is");
  if (shell != nullptr && !options.lines && !is_bourne_shell(shell->text))
    fail("a job file's values are quoted for sh; name another language with its \"shell\" key");
}

void tell_warnings(const Submission& submission, Queue& queue) {
  std::ranges::for_each(submission.warnings, tell);
  std::ranges::for_each(check_commands(submission.jobs, Environment::current()), tell);
  std::set<std::string> awaited;
  for (const JobSpec& job : submission.jobs) {
    for (const Dependency& dependency : job.after) {
      if (const auto* name = std::get_if<std::string>(&dependency)) awaited.insert(*name);
    }
  }
  tell_earlier_failures(queue, {awaited.begin(), awaited.end()});
}

}  // namespace

SubmitOptions::SubmitOptions(CommandLine& line, Form form) {
  if (form == Form::one_command) {
    declare_option(line, "name", name);
    terms.emplace(line.command(command),
                  std::initializer_list<std::string_view>{"max_running", "max_failures", "shell",
                                                          "init", "python"});
    return;
  }
  line.file(file, "A job file; - is standard input")
      .value("--lines", "FILE", lines, "One shell command per line; - is standard input");
  declare_option(line, "call", call);
  declare_option(line, "kwargs", kwargs);
  declare_option(line, "sweep", sweeps);
  declare_option(line, "each", each);
  declare_option(line, "glob", globs);
  declare_option(line, "name", name);
  terms.emplace(line);
  line.flag("--held", held, key_named("held").help)
      .json(json)
      .command(command)
      .footer(
          "Give a job file, --lines, --call, or a command after \"--\":\n"
          "  gpuherd run --memory 20GiB -- python train.py\n"
          "  gpuherd submit --each runs.csv --sweep seed=1..3 -- python train.py --lr {lr} --seed "
          "{seed}");
}

ResumeOption::ResumeOption(CommandLine& line) {
  line.flag("--resume", is_given_, "Leave out the jobs whose work is done and still valid")
      .values("--assume-old", "PATTERN", assumed_old_,
              "Files whose changes are not to stop --resume");
}

JobRanges ResumeOption::apply(Queue& queue, Submission& submission,
                              const SubmitOptions& options) const {
  if (!is_given_ && !assumed_old_.empty()) fail("--assume-old goes with --resume");
  if (!is_given_) return {};
  std::vector<std::string> assumed_old = assumed_old_;
  for (const auto& source : {options.file, options.lines, options.each}) {
    if (source) assumed_old.push_back(*source);
  }
  const Resumption resumption = leave_out_done(queue, submission, assumed_old);
  tell(resumption.text());
  return resumption.unfinished;
}

Submission read_submission(const SubmitOptions& options, Queue& queue) {
  GivenOptions given = options.terms->given();
  refuse_misplaced_options(options, given.keys);
  std::vector<JsonValue>& keys = given.keys.items;
  if (options.each) keys.push_back(text_member("each", *options.each));
  if (!options.globs.empty())
    keys.push_back(object_member("glob", options.globs, "NAME=PATTERN, such as 'f=data/*.npy'"));
  if (!options.sweeps.empty()) keys.push_back(sweep_member(options.sweeps));
  if (options.held) keys.push_back({.kind = Kind::boolean, .key = "held", .text = "true"});

  Submission submission;
  if (options.file) {
    submission = read_operand(*options.file, given, queue);
  } else if (options.lines) {
    const JsonValue* shell = find_member(given.keys, "shell");
    submission = load_lines(*options.lines, options.name, shell != nullptr ? shell->text : "");
    apply_options(given, submission);
  } else {
    submission = expand_job(options.call ? one_call(options) : one_command(options), given);
  }
  tell_warnings(submission, queue);
  return submission;
}

}  // namespace gpuherd
