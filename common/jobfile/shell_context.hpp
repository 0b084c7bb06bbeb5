#pragma once

#include <string>
#include <string_view>

namespace gpuherd {

// Follows a shell command letter by letter, to know how a value must be quoted at the place
// reached: outside quotes, within single or double ones, or in a substitution inside those.
class ShellContext {
 public:
  void pass(char letter);
  // Text that gives exactly `value` here. Throws where no quoting can promise that.
  std::string quote(std::string_view value);

 private:
  [[nodiscard]] char innermost() const { return open_.empty() ? '(' : open_.back(); }

  std::string open_;  // the unclosed ' " ` ( and #, outermost first
  char previous_ = ' ';
  bool escaped_ = false;
  bool after_here_document_ = false;
};

}  // namespace gpuherd
