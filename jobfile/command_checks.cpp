#include "gpuherd/jobfile/command_checks.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kExamplesPerKind = 3;
constexpr std::size_t kLongestQuoted = 60;

// Those of bash that are no programs too.
constexpr std::string_view kShellWords =
    " . : alias builtin case cd command coproc declare eval exec exit export for function getopts "
    "hash if let local mapfile popd pushd read readarray readonly return select set shift shopt "
    "source time trap type typeset ulimit umask unset until wait while ";

// Whether `text` gives the variable a value that is not derived from the one that it has.
bool overrides(std::string_view text, const std::string& variable) {
  if (text.find(variable) == std::string_view::npos) return false;
  if (text.find("unset " + variable) != std::string_view::npos) return true;
  const std::size_t at = text.find(variable + "=");
  if (at == std::string_view::npos) return false;
  text.remove_prefix(at + variable.size() + 1);
  const std::string_view value = text.substr(0, text.find_first_of(" ;\n"));
  return !value.empty() && value.find(variable) == std::string_view::npos;
}

bool changes_only_its_shell(const ShellText::Command& command) {
  const std::vector<std::string> words = command.call();
  if (words.empty()) return join(command.words, " ").find("$(") == std::string::npos;
  if (is_among(words[0], {"conda", "mamba", "micromamba"}))
    return words.size() > 1 && is_among(words[1], {"activate", "deactivate"});
  return is_among(words[0], {"cd", "pushd", "popd", "export", "unset", "declare", "set", "source",
                             ".", "module", "alias", "ulimit", "umask"});
}

bool has_no_effect(const std::vector<ShellText::Command>& commands) {
  return changes_only_its_shell(commands.front()) &&
         std::ranges::all_of(commands, [](const auto& command) {
           return changes_only_its_shell(command) || command.program() == "exit";
         });
}

class CommandChecker {
 public:
  explicit CommandChecker(const Environment& submitter) : submitter_(submitter) {}

  void check(const JobSpec& job, const CommandWork& work) {
    if (!work.log.empty() && work.log.find(kIdPlaceholder) == std::string::npos &&
        !logs_.insert(work.log).second)
      warn(
          Kind::shared_log, job,
          fmt::format(
              "another job also writes to the log {}; put {{id}} or a sweep's value into that name",
              work.log));
    if (work.call) {
      check_source(job, work, work.call->source());
      check_source(job, work, PythonCall{work.call->init}.source());
    }
    if (!work.shell || !is_bourne_shell(*work.shell)) {
      check_masks(job, work, work.arguments);
      return check_program(job, work, work.arguments.at(0));
    }
    if (!work.uses_default_shell()) check_program(job, work, work.arguments.at(0));
    const ShellText text(work.arguments.back());
    const std::vector<ShellText::Command>& commands = text.commands();
    std::vector<std::string> parts;
    for (const ShellText::Command& command : commands) {
      if (!is_among(command.program(), {"echo", "printf"}))
        parts.push_back(join(command.words, " "));
    }
    check_masks(job, work, parts);
    if (commands.empty()) return;

    if (has_no_effect(commands)) {
      warn(Kind::no_effect, job,
           fmt::format("what `{}` sets holds for no other job, since each has a shell of its own; "
                       "put it before the commands that need it, with &&",
                       shortened(trim(text.text()), kLongestQuoted)));
    } else if (trim(text.text()) == "wait") {
      warn(Kind::no_effect, job,
           "`wait` holds up no other job; submit the later ones with --after");
    }
    // Only the first command: it may make the others, or change where they are found.
    std::vector<std::string> words = commands.front().call();
    if (words.size() > 1 && words[0] == "nohup" && !words[1].starts_with('-'))
      words.erase(words.begin());
    if (words.size() > 1 && is_among(words[0], {".", "source"})) check_sourced(job, work, words[1]);
    if (!changes_only_its_shell(commands.front()) && !words.empty() &&
        is_plainly_a_program(words[0]) && text.text().find("PATH") == std::string_view::npos)
      check_program(job, work, words[0]);
  }

  std::vector<std::string> take() && {
    for (const auto& [kind, count] : counts_) {
      if (count <= kExamplesPerKind) continue;
      warnings_[last_example_[kind]] +=
          fmt::format(" (and {} like it)", counted(count - kExamplesPerKind, "more job"));
    }
    return std::move(warnings_);
  }

 private:
  enum class Kind : std::uint8_t { no_effect, mask, program, shared_log };

  void warn(Kind kind, const JobSpec& job, const std::string& text) {
    if (++counts_[kind] > kExamplesPerKind) return;
    last_example_[kind] = warnings_.size();
    warnings_.push_back(fmt::format("job \"{}\": {}", job.name, text));
  }

  void check_masks(const JobSpec& job, const CommandWork& work,
                   const std::vector<std::string>& parts) {
    if (work.variables.entries.empty() && parts.empty()) return;
    for (const char* variable : kMaskVariables) {
      if (work.variables.get(variable)) {
        return warn(Kind::mask, job,
                    fmt::format("gpuherd sets {} itself, in place of the job's value; choose cards "
                                "with --devices or \"devices\"",
                                variable));
      }
      for (const std::string& part : parts) {
        if (!overrides(part, variable)) continue;
        return warn(Kind::mask, job,
                    fmt::format("it sets {} itself, and so may use a card that another job was "
                                "given; take that out, or choose cards with --devices or "
                                "\"devices\"",
                                variable));
      }
    }
  }

  [[nodiscard]] bool is_plainly_a_program(const std::string& word) const {
    return shell_word(word) == word && kShellWords.find(" " + word + " ") == std::string::npos &&
           !submitter_.get("BASH_FUNC_" + word + "%%");
  }

  // bash goes on without it, and the rest would run in the wrong environment.
  void check_sourced(const JobSpec& job, const CommandWork& work, const std::string& path) {
    if (!job.has_dependencies() && shell_word(path) == path &&
        path.find('/') != std::string::npos && !file_exists(path_under(work.folder, path)))
      warn(Kind::program, job, path + " does not exist");
  }

  void check_source(const JobSpec& job, const CommandWork& work, const std::string& source) {
    if (!job.has_dependencies() && source.ends_with(".py") && !source.starts_with('~') &&
        sources_.emplace(path_under(work.folder, source)).second &&
        !file_exists(path_under(work.folder, source)))
      warn(Kind::program, job, source + " does not exist");
  }

  void check_program(const JobSpec& job, const CommandWork& work, const std::string& program) {
    // An earlier job may make it.
    if (job.has_dependencies()) return;
    // Most jobs of a sweep are like the one before.
    if (previous_ != nullptr && program == previous_program_ && work.folder == previous_->folder &&
        work.variables.entries == previous_->variables.entries)
      return;
    previous_ = &work;
    previous_program_ = program;
    Environment search;
    if (const auto path = submitter_.get("PATH")) search.set("PATH", *path);
    for (const std::string& entry : work.variables.entries) {
      if (entry.starts_with("PATH=")) search.entries = {entry};
    }
    if (!checked_.emplace(program, work.folder, search.entries).second) return;
    if (const std::string fault = why_not_runnable(program, search, work.folder); !fault.empty())
      warn(Kind::program, job, fault);
  }

  const Environment& submitter_;
  const CommandWork* previous_ = nullptr;
  std::string previous_program_;
  std::set<std::tuple<std::string, std::string, std::vector<std::string>>> checked_;
  std::set<std::string> sources_;
  std::set<std::string> logs_;
  std::map<Kind, std::size_t> counts_;
  std::map<Kind, std::size_t> last_example_;
  std::vector<std::string> warnings_;
};

}  // namespace

std::vector<std::string> check_commands(const std::vector<JobSpec>& jobs,
                                        const Environment& submitter) {
  CommandChecker checker(submitter);
  for (const JobSpec& job : jobs) {
    if (const auto* work = std::get_if<CommandWork>(&job.work)) checker.check(job, *work);
  }
  return std::move(checker).take();
}

}  // namespace gpuherd
