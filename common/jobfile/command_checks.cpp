#include "gpuherd/common/jobfile/command_checks.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobfile/shell_text.hpp"
#include "gpuherd/common/posix/process.hpp"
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

// The value that `text` gives the variable, unless that is derived from the one that it has.
std::string_view value_given(std::string_view text, const std::string& variable) {
  const std::size_t at = text.find(variable + "=");
  if (at == std::string_view::npos || text.find("$" + variable) != std::string_view::npos ||
      text.find("${" + variable) != std::string_view::npos)
    return {};
  text.remove_prefix(at + variable.size() + 1);
  return text.substr(0, text.find_first_of(" ;\n"));
}

class CommandChecker {
 public:
  explicit CommandChecker(const Environment& submitter) : submitter_(submitter) {}

  void check(const JobSpec& job, const CommandWork& work) {
    check_masks(job, work);
    if (work.shell != "") return check_program(job, work, work.arguments.at(0));
    const ShellText text(work.arguments.back());
    if (text.has_no_effect()) {
      warn(Kind::no_effect, job,
           fmt::format("`{}` holds for no other job, since each has a shell of its own; put it "
                       "before the commands that need it, with &&",
                       shortened(trim(work.arguments.back()), kLongestQuoted)));
    }
    // Only the first command: it may make the others, or change where they are found.
    if (text.commands().empty()) return;
    const ShellText::Command& words = text.commands().front();
    const auto program = std::ranges::find_if_not(words, is_assignment);
    const bool sets_path = std::ranges::any_of(
        words.begin(), program, [](const std::string& word) { return word.starts_with("PATH"); });
    if (program != words.end() && !sets_path && is_plainly_a_program(*program))
      check_program(job, work, *program);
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
  enum class Kind : std::uint8_t { no_effect, mask, program };

  void warn(Kind kind, const JobSpec& job, const std::string& text) {
    if (++counts_[kind] > kExamplesPerKind) return;
    last_example_[kind] = warnings_.size();
    warnings_.push_back(fmt::format("job \"{}\": {}", job.name, text));
  }

  void check_masks(const JobSpec& job, const CommandWork& work) {
    for (const char* variable : kMaskVariables) {
      if (work.variables.get(variable)) {
        return warn(Kind::mask, job,
                    fmt::format("gpuherd sets {} itself, in place of the job's value; choose cards "
                                "with --devices or \"devices\"",
                                variable));
      }
      for (const std::string& argument : work.arguments) {
        if (argument.find(variable) == std::string::npos || value_given(argument, variable).empty())
          continue;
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

  void check_program(const JobSpec& job, const CommandWork& work, const std::string& program) {
    // An earlier job may make it.
    if (!job.after.empty()) return;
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
  std::set<std::tuple<std::string, std::string, std::vector<std::string>>> checked_;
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
