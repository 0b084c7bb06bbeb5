// As much of bash's grammar as it takes to see what a command string is up to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuherd {

class ShellText {
 public:
  struct Command {
    std::vector<std::string> words;  // as they were typed, quotes and all
    std::size_t start = 0;
    std::size_t end = 0;  // after the operator that ends it
    bool in_background = false;

    // Its words from the program on, without keywords such as `do` and without assignments.
    [[nodiscard]] std::vector<std::string> call() const;
    // The first of those; empty if there is none.
    [[nodiscard]] std::string program() const;
  };

  explicit ShellText(std::string_view text);

  [[nodiscard]] std::string_view text() const { return text_; }
  [[nodiscard]] const std::vector<Command>& commands() const { return commands_; }

  // What it opens and does not close, such as "a quote"; empty if there is nothing.
  [[nodiscard]] std::string unclosed() const;

  // Whether it ends in a backslash, `&&`, `||` or `|`, and so goes on in the next line.
  [[nodiscard]] bool is_continued() const { return is_continued_; }

  // The commands after one are not to be trusted: they may be its text.
  [[nodiscard]] bool has_here_document() const { return has_here_document_; }

 private:
  // The operator's length, or 0 if there is none at that place.
  std::size_t take_operator(std::size_t at);
  void end_word();

  std::string_view text_;
  std::vector<Command> commands_{{}};
  std::string word_;
  bool is_continued_ = false;
  bool has_here_document_ = false;
  char open_quote_ = 0;
  int open_compounds_ = 0;
};

// `done`, `fi` and the like.
bool closes_compound(std::string_view word);

// Whether the value of a job's "shell" has the syntax of sh, as the default has.
bool is_bourne_shell(std::string_view shell);

}  // namespace gpuherd
