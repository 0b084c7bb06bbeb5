// Commands such as `cd` and `export`, which change only their own shell.
#pragma once

#include <string>

#include "gpuherd/common/shell/shell_text.hpp"

namespace gpuherd {

bool changes_only_its_shell(const ShellText::Command& command);
// Whether all of it is such commands, perhaps with an `exit` in case one fails.
bool only_changes_its_shell(const ShellText& text);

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
void refuse_setting_at_end(const ShellText& line);

}  // namespace gpuherd
