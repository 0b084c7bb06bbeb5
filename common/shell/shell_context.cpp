#include "gpuherd/common/shell/shell_context.hpp"

#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/escape.hpp"

namespace gpuherd {
namespace {

std::string opener_of(char context) {
  return context == '$' ? "$'" : std::string(1, context);
}

}  // namespace

void ShellContext::pass(char letter) {
  const char previous = std::exchange(previous_, letter);
  if (std::exchange(escaped_, false)) {
    previous_ = '_';
    return;
  }
  const char context = innermost();
  const char closer = context == '#' ? '\n' : opener_of(context).back();
  if (!open_.empty() && letter == (context == '(' ? ')' : closer)) {
    open_.pop_back();
    return;
  }
  if (context == '\'' || context == '#') return;

  escaped_ = letter == '\\';
  if (context == '$') return;
  const bool unquoted = context != '"';
  const bool starts_word = std::string_view(" \t\n;&|").find(previous) != std::string_view::npos;
  after_here_document_ |= unquoted && letter == '<' && previous == '<';
  if (letter == '`' || letter == '"' || (letter == '(' && (unquoted || previous == '$')) ||
      (unquoted && (letter == '\'' || (letter == '#' && starts_word)))) {
    open_ += letter == '\'' && previous == '$' ? '$' : letter;
  }
}

std::string ShellContext::quote(std::string_view value) {
  previous_ = '_';
  const bool escaped = std::exchange(escaped_, false);
  std::string word = shell_word(value);
  if (word == value) return word;
  if (!is_sh_ || escaped || after_here_document_ ||
      open_.find_first_of("`#") != std::string::npos || open_.find("((") != std::string::npos) {
    fail(
        "the value \"{}\" cannot be quoted safely in backquotes, arithmetic, a comment, a "
        "here-document or a \"shell\" that is not like sh; pass it through \"env\" instead",
        value);
  }
  const char context = innermost();
  const std::string opener = opener_of(context);
  return context == '(' ? word : opener.back() + word + opener;
}

}  // namespace gpuherd
