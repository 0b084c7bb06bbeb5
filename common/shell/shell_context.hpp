#pragma once

#include <string>
#include <string_view>

namespace gpuherd {

// Follows a shell command letter by letter, to know how a value must be quoted at the place
// reached: outside quotes, within single or double ones, or in a substitution inside those.
class ShellContext {
 public:
  // Another language's quotes are not known here.
  explicit ShellContext(bool is_sh = true) : is_sh_(is_sh) {}

  void pass(char letter);
  // Text that gives exactly `value` here. Throws where no quoting can promise that.
  std::string quote(std::string_view value);

  // Whether the next letter is outside all quotes, brackets and comments, and not escaped.
  [[nodiscard]] bool is_bare() const { return open_.empty() && !escaped_; }
  // The same, but brackets do not count.
  [[nodiscard]] bool is_unquoted() const { return innermost() == '(' && !escaped_; }
  [[nodiscard]] bool is_escaped() const { return escaped_; }
  [[nodiscard]] bool is_in_comment() const { return innermost() == '#'; }
  // The outermost quote or bracket that is still open, or 0.
  [[nodiscard]] char unclosed() const {
    if (open_.empty() || open_ == "#") return 0;
    return open_[0] == '$' ? '\'' : open_[0];
  }

 private:
  [[nodiscard]] char innermost() const { return open_.empty() ? '(' : open_.back(); }

  std::string open_;  // the unclosed ' " ` ( and #, outermost first; $ stands for $'
  bool is_sh_;
  char previous_ = ' ';
  bool escaped_ = false;
  bool after_here_document_ = false;
};

}  // namespace gpuherd
