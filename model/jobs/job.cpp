#include "gpuherd/model/jobs/job.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/model/jobs/built_in.hpp"
#include "gpuherd/model/jobs/ranges.hpp"

namespace gpuherd {

Submitter Submitter::this_process() {
  const mode_t mask = ::umask(022);
  ::umask(mask);
  return {Environment::current(), mask, ProcessLimits::current()};
}

void CommandWork::set_text(std::string command, const std::string& shell_to_use) {
  shell = trim(shell_to_use);
  arguments.resize(1);
  arguments[0] = std::move(command);
}

std::vector<std::string> CommandWork::words() const {
  if (!shell) return arguments;
  std::vector<std::string> all = split(shell->empty() ? "/bin/sh" : *shell, ' ');
  std::erase(all, "");
  if (all.empty() || all.back() != "-c") all.emplace_back("-c");
  all.push_back(text());
  return all;
}

std::string checked_function_name(const std::string& text) {
  const PythonCall call{text};
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter >= 0x80;
  };
  if (text.find(':') == std::string::npos || call.source().empty() || call.name().empty() ||
      !std::ranges::all_of(call.name(), is_plain)) {
    fail("\"{}\" names no function; write file.py:function or module:function, without arguments",
         shortened(text, 200));
  }
  return text;
}

void check_timeout(std::optional<std::chrono::milliseconds> timeout) {
  if (timeout && (timeout->count() <= 0 || *timeout > kMaxDuration)) {
    fail("a timeout must be above zero and at most ten years; leave it out for none");
  }
}

namespace {

std::size_t find_job_id(std::string_view text, std::size_t from) {
  std::size_t at = text.find(kIdPlaceholder, from);
  while (at != std::string_view::npos && at > 0 && text[at - 1] == '$')
    at = text.find(kIdPlaceholder, at + 1);
  return at;
}

}  // namespace

bool has_job_id(std::string_view text) {
  return find_job_id(text, 0) != std::string_view::npos;
}

std::string with_job_id(std::string text, JobId job) {
  for (std::size_t at = 0; (at = find_job_id(text, at)) != std::string::npos;)
    text.replace(at, kIdPlaceholder.size(), std::to_string(job.value));
  return text;
}

void fill_in_job_id(CommandWork& work, JobId job) {
  if (!work.fills_id) return;
  for (std::vector<std::string>* texts : {&work.arguments, &work.variables.entries}) {
    for (std::string& text : *texts) text = with_job_id(std::move(text), job);
  }
  if (work.call) work.call->kwargs = with_job_id(std::move(work.call->kwargs), job);
}

bool JobSpec::shuns_local_host() const {
  return !hosts.empty() && std::ranges::count(hosts, kLocalHost) == 0 &&
         std::ranges::count(hosts, kAllHosts) == 0;
}

JobSpec with_pins(JobSpec job, const Pins& pins) {
  auto* work = std::get_if<CommandWork>(&job.work);
  if (work == nullptr) return job;
  if (!work->code) work->code = pins.code_of(work->folder);
  if (!work->image) work->image = pins.image_of(work->container);
  return job;
}

std::uint64_t work_key(const JobSpec& job) {
  // FNV-1a, with a zero byte after each text.
  std::uint64_t hash = 0xcbf29ce484222325;
  const auto add = [&](const std::string& text) {
    for (const unsigned char byte : std::string_view(text.c_str(), text.size() + 1))
      hash = (hash ^ byte) * 0x100000001b3;
  };
  add(job.name);
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    add(command->folder);
    std::ranges::for_each(command->variables.entries, add);
    if (command->call) {
      add(command->call->function);
      add(command->call->kwargs);
    } else if (command->shell) {
      add(command->text());
    } else {
      std::ranges::for_each(command->arguments, add);
    }
  } else {
    for (const Argument& argument : std::get<KernelWork>(job.work).arguments) {
      const auto* file = std::get_if<FileArray>(&argument);
      if (file == nullptr) continue;
      add(file->read_from());
      add(file->written_to());
    }
  }
  // SQLite's integers are signed.
  return hash >> 1;
}

std::string default_name_of_file(std::string_view path) {
  const std::string name = shortened(file_name_of(path), kLongestDefaultName);
  if (name.empty() || path.find('=') != std::string_view::npos) return "command";
  return parse_range(name) ? "run" + name : name;
}

std::string default_name_of_text(std::string_view command) {
  const std::string first_word = split(trim(command), ' ').front();
  if (first_word.find('=') == std::string::npos) return default_name_of_file(first_word);
  const ShellText text(command);
  for (const ShellText::Command& part : text.commands()) {
    if (const std::string program = part.program(); !program.empty())
      return default_name_of_file(program);
  }
  return "command";
}

void refuse_id_as_name(const std::string& name) {
  if (parse_range(name))
    fail("the name \"{0}\" would pass for an id; call it something like \"run{0}\"", name);
}

std::string describe(const Dependency& dependency) {
  if (const auto* own = std::get_if<Siblings>(&dependency))
    return own->name.empty() ? "#" + format_range({{own->first + 1}, {own->last + 1}}) : own->name;
  if (const auto* ids = std::get_if<JobRange>(&dependency)) return format_range(*ids);
  return std::get<std::string>(dependency);
}

std::string describe(const JobSpec& job) {
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    if (const std::optional<PythonCall>& call = command->call)
      return call->function + (call->kwargs == "{}" ? "" : " " + call->kwargs);
    if (command->gives_way) return "a process of the pool in " + command->arguments.back();
    return command->shell ? command->text() : shell_line(command->arguments);
  }
  const auto& work = std::get<KernelWork>(job.work);
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  for (const Argument& argument : work.arguments) {
    if (const auto* file = std::get_if<FileArray>(&argument)) {
      if (!file->read_from().empty()) inputs.push_back(file_name_of(file->read_from()));
      if (!file->written_to().empty()) outputs.push_back(file_name_of(file->written_to()));
    } else if (const auto* sequence = std::get_if<Sequence>(&argument)) {
      inputs.push_back(counted(sequence->count, "number"));
    }
  }
  std::string what = find_built_in(work.kernel) != nullptr ? work.kernel : "kernel";
  if (work.steps)
    what = fmt::format("{}{} x steps", work.steps->until ? "up to " : "",
                       with_commas(work.steps->repeat));
  return fmt::format("{}({}) -> {}", what, join(inputs, ", "), join(outputs, ", "));
}

}  // namespace gpuherd
