#include "gpuherd/common/jobfile/shell_text.hpp"

#include <algorithm>
#include <utility>

#include "gpuherd/common/jobfile/shell_context.hpp"

namespace gpuherd {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

bool closes_compound(std::string_view word) {
  return is_among(word, {"fi", "done", "esac", "}"});
}

bool only_changes_the_shell(const ShellText::Command& words) {
  if (std::ranges::all_of(words, is_assignment)) return true;
  if (is_among(words[0], {"conda", "mamba", "micromamba"}))
    return words.size() > 1 && is_among(words[1], {"activate", "deactivate"});
  return is_among(words[0], {"cd", "pushd", "popd", "export", "unset", "declare", "set", "source",
                             ".", "module", "alias", "ulimit", "umask", "wait"});
}

}  // namespace

bool is_assignment(std::string_view word) {
  constexpr std::string_view kNameLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  const std::size_t end = word.find_first_not_of(kNameLetters);
  return end > 0 && end != std::string_view::npos &&
         (word[end] == '=' || word.substr(end).starts_with("+="));
}

ShellText::ShellText(std::string_view text) : text_(text) {
  ShellContext context;
  for (std::size_t at = 0; at < text.size();) {
    const bool ends_comment =
        context.is_in_comment() && context.unclosed() == 0 && text[at] == '\n';
    const bool joins_lines = context.is_bare() && text.substr(at).starts_with("\\\n");
    const std::size_t separator = context.is_bare() || ends_comment ? take_operator(at) : 0;
    const std::size_t length = joins_lines ? 2 : std::max<std::size_t>(separator, 1);
    for (const char letter : text.substr(at, length)) context.pass(letter);
    if (separator == 0 && !joins_lines && !context.is_in_comment()) word_ += text[at];
    at += length;
  }
  end_word();
  std::erase(commands_, Command());
  open_quote_ = context.unclosed();
  is_continued_ = is_continued_ || context.is_escaped();
}

std::size_t ShellText::take_operator(std::size_t at) {
  const std::string_view rest = text_.substr(at);
  // Redirections, whose & and | separate nothing, and what belongs to an open ${…}.
  const bool redirects = word_.ends_with('>') || word_.ends_with('<') || rest.starts_with("&>");
  const std::size_t expansion = word_.rfind("${");
  const bool expands =
      expansion != std::string::npos && word_.find('}', expansion) == std::string::npos;
  if (rest.starts_with("<<") && !rest.starts_with("<<<") && !word_.ends_with('<') && !expands)
    has_here_document_ = true;
  if (rest[0] == ' ' || rest[0] == '\t') {
    end_word();
    return 1;
  }
  for (const std::string_view symbol : {"&&", "||", "|&", ";;&", ";&", "|", "&", ";", "\n"}) {
    if (!rest.starts_with(symbol)) continue;
    if ((redirects || expands) && symbol != "\n" && symbol != ";") return 0;
    end_word();
    commands_.emplace_back();
    if (symbol == "&") ampersands_.push_back(at);
    ends_in_background_ = ends_in_background_ || symbol == "&";
    is_continued_ = is_continued_ || symbol == "&&" || symbol[0] == '|';
    return symbol.size();
  }
  return 0;
}

void ShellText::end_word() {
  if (word_.empty()) return;
  Command& words = commands_.back();
  const bool leads = std::ranges::all_of(words, [](const std::string& earlier) {
    return is_among(earlier, {"if", "then", "else", "while", "until", "do", "{", "!"}) ||
           earlier.ends_with("()");
  });
  if (leads && is_among(word_, {"if", "for", "while", "until", "case", "{"})) ++open_compounds_;
  // Anywhere, so that a mistake here refuses nothing.
  if (closes_compound(word_.substr(0, word_.find_first_of("<>&)")))) --open_compounds_;
  const std::string& command = words.empty() ? word_ : words.front();
  if (!closes_compound(command) && command != "disown") ends_in_background_ = false;
  is_continued_ = false;
  words.push_back(std::exchange(word_, {}));
}

std::string ShellText::unclosed() const {
  if (has_here_document_) return "a here-document";
  if (open_quote_ != 0) return open_quote_ == '(' ? "a bracket" : "a quote";
  return open_compounds_ > 0 ? "a loop, condition or block" : "";
}

bool ShellText::has_no_effect() const {
  return !commands_.empty() && std::ranges::all_of(commands_, only_changes_the_shell);
}

std::string ShellText::awaiting_background() const {
  if (!ends_in_background_ || has_here_document_) return std::string(text_);
  std::string text;
  std::size_t copied = 0;
  for (const std::size_t at : ampersands_) {
    text.append(text_.substr(copied, at + 1 - copied)).append(" gpuherd_pids+=($!); ");
    copied = at + 1;
  }
  // `disown` would make the shell forget their exit codes.
  return "disown() { :; }; " + text.append(text_.substr(copied)) +
         "\ngpuherd_code=$?; for gpuherd_pid in ${gpuherd_pids[@]+\"${gpuherd_pids[@]}\"}; do "
         "wait $gpuherd_pid || gpuherd_code=$?; done; exit $gpuherd_code";
}

}  // namespace gpuherd
