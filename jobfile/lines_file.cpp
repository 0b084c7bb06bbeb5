#include "gpuherd/jobfile/lines_file.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/command_mistakes.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/jobfile/lost_variables.hpp"
#include "gpuherd/jobfile/setting_lines.hpp"
#include "gpuherd/jobfile/size_budget.hpp"
#include "gpuherd/model/jobs/shell_call.hpp"

namespace gpuherd {
namespace {

// Each further line has the whole command read again.
constexpr std::size_t kMostLinesPerCommand = 1000;

class LineReader {
 public:
  LineReader(std::string name, std::string_view text) : name_(std::move(name)), rest_(text) {}

  // Of the line where the last command began.
  [[nodiscard]] std::size_t number() const { return first_line_; }

  // Empty at the end.
  std::string next_command() {
    while (!rest_.empty()) {
      std::string command(take_line());
      first_line_ = lines_taken_;
      if (!trim(command).empty() && !trim(command).starts_with('#'))
        return completed(std::move(command));
    }
    return "";
  }

 private:
  std::string_view take_line() {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
    ++lines_taken_;
    return line;
  }

  std::string completed(std::string command) {
    while (ShellText(command).is_continued() && !rest_.empty()) {
      if (lines_taken_ + 1 - first_line_ == kMostLinesPerCommand)
        refuse(
            fmt::format("goes on past the limit of {} lines", with_commas(kMostLinesPerCommand)));
      const std::string_view next = take_line();
      if (command.ends_with('\\') && trim(next).starts_with('#') && next.ends_with('\\'))
        refuse("is cut short by the comment among its continued lines; take the comment out");
      command.append("\n").append(next);
    }
    const ShellText whole(command);
    if (whole.is_continued()) refuse("is continued, but the file ends there");
    if (const std::string what = whole.unclosed();
        whole.has_here_document() || (!what.empty() && !has_valid_syntax(command))) {
      refuse(
          fmt::format("opens {} and does not close it. Each line is a job of its own: write the "
                      "command on one line, or put it in a script",
                      what));
    }
    // What follows would be taken for a job, and this command would run without it.
    const bool seems_to_go_on =
        rest_.starts_with(' ') || rest_.starts_with('\t') || rest_.starts_with('-');
    if (seems_to_go_on && !whole.commands().empty() &&
        trim(whole.commands().back().words.back()) == "\\")
      refuse("has a space after its last backslash, which keeps the line from being continued");
    return command;
  }

  [[noreturn]] void refuse(std::string_view fault) const {
    fail("{}:{}: this line {}", name_, first_line_, fault);
  }

  std::string name_;
  std::string_view rest_;
  std::size_t lines_taken_ = 0;
  std::size_t first_line_ = 0;
};

// Makes jobs of the lines, in their order.
class LineJobs {
 public:
  LineJobs(std::string group, std::string shell)
      : group_(std::move(group)), shell_(std::move(shell)) {}

  void add(const std::string& line, std::size_t number) {
    if (is_bourne_shell(shell_) && take_as_setting(ShellText(line), number)) return;
    if (exit_line_ > 0)
      fail("a script would never get here, after the `exit` in line {}; remove one of the two",
           exit_line_);
    if (submission_.jobs.size() == kMaxJobsPerFile)
      fail("the file has more than the limit of {} jobs", with_commas(kMaxJobsPerFile));

    CommandWork work{.folder = folder_,
                     .fills_id = has_job_id(line) || has_job_id(settings_.text())};
    work.set_text(line, shell_);
    // After a `cd` or a `wait`, it is not known here which files there are.
    refuse_mistakes(work, awaited_ > 0 || !settings_.text().empty());
    work.arguments.back().insert(0, settings_.text());
    JobSpec job{fmt::format("{}[{}]", group_, number), std::move(work)};
    if (awaited_ > 0)
      (stops_at_failure_ ? job.after : job.after_any).emplace_back(Siblings{0, awaited_ - 1});
    budget_.charge(submission_.jobs.emplace_back(std::move(job)));
    unused_source_ = 0;
  }

  // The line of a sourced script that no job comes after, and which would never run; or 0.
  [[nodiscard]] std::size_t unused_source() const { return unused_source_; }

  Submission take() && {
    submission_.groups.push_back({group_, submission_.jobs.size()});
    return std::move(submission_);
  }

 private:
  bool take_as_setting(const ShellText& line, std::size_t number) {
    if (line.commands().size() == 1 && line.commands()[0].program() == "wait") {
      awaited_ = submission_.jobs.size();
      return true;
    }
    if (is_among(line.without_comment(), {"exit", "exit 0"}) && !submission_.jobs.empty()) {
      exit_line_ = number;
      return true;
    }
    if (!only_changes_its_shell(line) && !is_guard(line)) {
      refuse_what_only_later_lines_could_use(line);
      lost_variables_.add_job(line, number);
      return false;
    }
    if (const std::vector<std::string> words = line.commands()[0].call();
        words.size() > 1 && words[0] == "set" && words[1].find('e') != std::string::npos)
      stops_at_failure_ = words[1].starts_with('-');
    CommandWork work;
    work.set_text(std::string(line.text()), shell_);
    refuse_typed_mask(work);
    settings_.add(line);
    lost_variables_.add_setting(line);
    if (submission_.jobs.empty() || is_guard(line) ||
        std::ranges::any_of(line.commands(), reads_a_script))
      unused_source_ = number;
    return true;
  }

  std::string group_;
  std::string shell_;
  std::string folder_ = current_folder();
  SettingLines settings_;
  LostVariables lost_variables_;
  std::size_t awaited_ = 0;  // the jobs before the latest `wait`
  std::size_t unused_source_ = 0;
  std::size_t exit_line_ = 0;
  bool stops_at_failure_ = false;  // after `set -e`
  Submission submission_;
  SizeBudget budget_;
};

}  // namespace

Submission load_lines(const std::string& path, const std::optional<std::string>& name,
                      const std::string& shell) {
  const std::string text = read_text_file(path, kMaxJobFileBytes);
  if (text.find('\0') != std::string::npos)
    fail("{} is not a text file: it holds a zero byte", path);
  const std::string shown = path == "-" ? "standard input" : path;
  LineJobs jobs(name.value_or(path == "-" ? "lines" : default_name_of_file(file_name_of(path))),
                shell);
  LineReader reader(shown, text);
  for (std::string line = reader.next_command(); !line.empty(); line = reader.next_command()) {
    try {
      jobs.add(line, reader.number());
    } catch (const Error& error) {
      fail("{}:{}: {}", shown, reader.number(), error.what());
    }
  }
  if (jobs.unused_source() > 0)
    fail(
        "{}:{}: this line only sets something for the jobs after it, and there are none; to run a "
        "script as a job, write `bash FILE`",
        shown, jobs.unused_source());
  return std::move(jobs).take();
}

}  // namespace gpuherd
