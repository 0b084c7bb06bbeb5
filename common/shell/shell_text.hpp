// As much of bash's grammar as it takes to see what a command string is up to.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpuherd/common/text/strings.hpp"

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

  // Its text up to the end of its last word.
  [[nodiscard]] std::string_view without_comment() const {
    return trim(text_.substr(0, end_of_words_));
  }
  // The first word with an unquoted {a:1,b:2}, which bash would expand; empty if there is none.
  [[nodiscard]] std::string dictionary() const;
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
  std::size_t end_of_words_ = 0;
  bool is_continued_ = false;
  bool has_here_document_ = false;
  char open_quote_ = 0;
  int open_compounds_ = 0;
};

// `if`, `do` and the like.
bool leads_a_command(std::string_view word);
bool is_assignment(std::string_view word);
// Without its quotes and backslashes. Nothing is expanded.
std::string unquoted(std::string_view word);
// `done`, `fi` and the like.
bool closes_compound(std::string_view word);

// Whether the value of a job's "shell" has the syntax of sh, as the default has.
bool is_bourne_shell(std::string_view shell);

}  // namespace gpuherd
