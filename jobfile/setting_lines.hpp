// Commands such as `cd` and `export`, which change only their own shell.
#pragma once

#include <string>

#include "gpuherd/common/shell/shell_text.hpp"

namespace gpuherd {

// `source FILE`, or the like of `eval "$(conda shell.bash hook)"`.
bool reads_a_script(const ShellText::Command& command);
bool changes_only_its_shell(const ShellText::Command& command);
// Whether all of it is such commands, with tests, messages and what to do if one fails.
bool only_changes_its_shell(const ShellText& text);
// As in `test -f data || exit 1`.
bool is_guard(const ShellText& text);

// What the lines of a file have set so far. It goes before each later line, so it holds there as it
// would in a script.
class SettingLines {
 public:
  // Throws for a line that would not give each job the same.
  void add(const ShellText& line);
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// Throws for a line that does some work, and then sets something that only later lines could use.
void refuse_what_only_later_lines_could_use(const ShellText& line);

}  // namespace gpuherd
