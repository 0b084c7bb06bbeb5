#include "gpuherd/jobfile/lines_file.hpp"

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_call.hpp"
#include "gpuherd/common/shell/shell_text.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/jobfile/job_reader.hpp"
#include "gpuherd/jobfile/size_budget.hpp"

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

}  // namespace

Submission load_lines(const std::string& path, const std::optional<std::string>& name) {
  const std::string text = read_text_file(path, kMaxJobFileBytes);
  if (text.find('\0') != std::string::npos)
    fail("{} is not a text file: it holds a zero byte", path);
  const std::string group =
      name.value_or(path == "-" ? "lines" : shortened(file_name_of(path), kLongestDefaultName));
  const std::string folder = current_folder();

  Submission submission;
  SizeBudget budget;
  LineReader reader(path == "-" ? "standard input" : path, text);
  for (std::string line = reader.next_command(); !line.empty(); line = reader.next_command()) {
    if (submission.jobs.size() == kMaxJobsPerFile)
      fail("{} has more than the limit of {} jobs", path, with_commas(kMaxJobsPerFile));
    CommandWork work{.folder = folder};
    work.set_text(std::move(line), "");
    budget.charge(submission.jobs.emplace_back(
        JobSpec{fmt::format("{}[{}]", group, reader.number()), std::move(work)}));
  }
  submission.groups.push_back({group, submission.jobs.size()});
  return submission;
}

}  // namespace gpuherd
