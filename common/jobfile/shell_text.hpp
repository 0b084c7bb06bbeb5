// As much of bash's grammar as it takes to see what a command string is up to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

class ShellText {
 public:
  // Its words as they were typed, quotes and all.
  using Command = std::vector<std::string>;

  explicit ShellText(std::string_view text);

  [[nodiscard]] const std::vector<Command>& commands() const { return commands_; }

  // What it opens and does not close, such as "a quote"; empty if there is nothing.
  [[nodiscard]] std::string unclosed() const;

  // Whether it ends in a backslash, `&&`, `||` or `|`, and so goes on in the next line.
  [[nodiscard]] bool is_continued() const { return is_continued_; }

  // Whether it only changes the shell's own state, as `cd` and `export` do.
  [[nodiscard]] bool has_no_effect() const;

  // The text itself, unless its last act is to start something in the background. Then it also
  // waits for all that it has started so, and fails if one of them does.
  [[nodiscard]] std::string awaiting_background() const;

 private:
  // The operator's length, or 0 if there is none at that place.
  std::size_t take_operator(std::size_t at);
  void end_word();

  std::string_view text_;
  std::vector<Command> commands_{{}};
  std::string word_;
  std::vector<std::size_t> ampersands_;
  bool ends_in_background_ = false;
  bool is_continued_ = false;
  bool has_here_document_ = false;
  char open_quote_ = 0;
  int open_compounds_ = 0;
};

// NAME=VALUE.
bool is_assignment(std::string_view word);

}  // namespace gpuherd
