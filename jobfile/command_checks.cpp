#include "gpuherd/jobfile/command_checks.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/setting_lines.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kExamplesPerKind = 3;

// Those of bash that are no programs too.
constexpr std::string_view kShellWords =
    " . : alias builtin case cd command coproc declare eval exec exit export for function getopts "
    "hash if let local mapfile popd pushd read readarray readonly return select set shift shopt "
    "source time trap type typeset ulimit umask unset until wait while ";

class CommandChecker {
 public:
  explicit CommandChecker(const Environment& submitter) : submitter_(submitter) {}

  void check(const JobSpec& job, const CommandWork& work) {
    if (!work.log.empty() && !has_job_id(work.log) && !logs_.insert(work.log).second)
      warn(
          Kind::shared_log, job,
          fmt::format(
              "another job also writes to the log {}; put {{id}} or a sweep's value into that name",
              work.log));
    // The image has programs of its own.
    if (!work.container.empty()) return;
    if (work.call) {
      check_source(job, work, work.call->source());
      check_source(job, work, PythonCall{work.call->init}.source());
    }
    if (!work.shell) return check_program(job, work, work.arguments.at(0));
    if (!work.uses_default_shell()) check_program(job, work, work.words().at(0));
    if (!is_bourne_shell(*work.shell)) return;
    const ShellText text(work.text());
    const std::vector<ShellText::Command>& commands = text.commands();
    if (commands.empty()) return;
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
  enum class Kind : std::uint8_t { program, shared_log };

  void warn(Kind kind, const JobSpec& job, const std::string& text) {
    if (++counts_[kind] > kExamplesPerKind) return;
    last_example_[kind] = warnings_.size();
    warnings_.push_back(fmt::format("job \"{}\": {}", job.name, text));
  }

  [[nodiscard]] bool is_plainly_a_program(const std::string& word) const {
    return shell_word(word) == word && kShellWords.find(" " + word + " ") == std::string::npos &&
           !submitter_.get("BASH_FUNC_" + word + "%%");
  }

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
