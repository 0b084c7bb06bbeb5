#include "gpuherd/common/jobs/job.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobs/built_in.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

Submitter Submitter::this_process() {
  const mode_t mask = ::umask(022);
  ::umask(mask);
  return {Environment::current(), mask, ProcessLimits::current()};
}

void CommandWork::set_text(std::string text, const std::string& shell_to_use) {
  shell = trim(shell_to_use);
  // The default keeps these words, since `check --json` and a cluster's fingerprints have them.
  arguments = split(shell->empty() ? "/bin/sh" : *shell, ' ');
  std::erase(arguments, "");
  if (arguments.back() != "-c") arguments.emplace_back("-c");
  arguments.push_back(std::move(text));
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

std::string with_job_id(std::string text, JobId job) {
  for (std::size_t at = 0; (at = text.find(kIdPlaceholder, at)) != std::string::npos;)
    text.replace(at, kIdPlaceholder.size(), std::to_string(job.value));
  return text;
}

std::string describe(const JobSpec& job) {
  if (const auto* command = std::get_if<CommandWork>(&job.work)) {
    if (const std::optional<PythonCall>& call = command->call)
      return call->function + (call->kwargs == "{}" ? "" : " " + call->kwargs);
    const std::vector<std::string>& words = command->arguments;
    const bool shell = words.size() == 3 && words[0] == "/bin/sh" && words[1] == "-c";
    return shell || command->shell ? words.back() : shell_line(words);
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
