// Commands such as `cd` and `export`, which change only their own shell.
#pragma once

#include <map>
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

// The variables that lines have set beside their work. A script would keep those, and jobs do not.
class LostVariables {
 public:
  // Throws for a job's line that would have one of them in a script.
  void add_job(const ShellText& line, std::size_t number);
  void add_setting(const ShellText& line);

 private:
  struct Setter {
    std::size_t line = 0;
    bool is_exported = false;
  };

  std::map<std::string, Setter> setters_;  // by the variables' names
};

// Throws for a line that does some work, and then sets something that only later lines could use.
void refuse_what_only_later_lines_could_use(const ShellText& line);

}  // namespace gpuherd
