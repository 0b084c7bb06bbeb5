#include "gpuherd/common/shell/shell_text.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/shell/shell_context.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::size_t kDeepestDictionary = 8;

// Unlike {cuda:0,cuda:1}, it has keys that differ.
bool is_dictionary(std::string_view braced) {
  std::set<std::string> keys;
  for (const std::string& item : split(braced, ',')) {
    if (item.find(':') != std::string::npos) {
      keys.insert(item.substr(0, item.find(':')));
    } else if (keys.empty()) {
      return false;
    }
  }
  // A value may be a list, as in {a:[1,2]}.
  return keys.size() > 1 || (braced.find(":[") != std::string_view::npos &&
                             braced.find(',') != std::string_view::npos);
}

bool holds_dictionary(std::string_view word) {
  ShellContext context;
  std::vector<std::size_t> open;
  for (std::size_t at = 0; at < word.size(); context.pass(word[at++])) {
    if (!context.is_unquoted()) continue;
    if (word[at] == ' ') open.clear();
    if (word[at] == '{') open.push_back(at);
    if (word[at] != '}' || open.empty()) continue;
    const std::size_t start = open.back();
    open.pop_back();
    if (open.size() < kDeepestDictionary && (start == 0 || word[start - 1] != '$') &&
        is_dictionary(word.substr(start + 1, at - start - 1)))
      return true;
  }
  return false;
}

}  // namespace

std::string unquoted(std::string_view word) {
  std::string plain;
  char quote = 0;
  for (std::size_t at = 0; at < word.size(); ++at) {
    const char letter = word[at];
    if (letter == '\\' && quote != '\'' && at + 1 < word.size()) {
      plain += word[++at];
    } else if (quote == 0 && (letter == '\'' || letter == '"')) {
      quote = letter;
    } else if (letter == quote) {
      quote = 0;
    } else {
      plain += letter;
    }
  }
  return plain;
}

bool leads_a_command(std::string_view word) {
  return is_among(word, {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}) ||
         word.ends_with("()");
}

bool is_assignment(std::string_view word) {
  constexpr std::string_view kNameLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  const std::size_t end = word.find_first_not_of(kNameLetters);
  return end > 0 && end != std::string_view::npos &&
         (word[end] == '=' || word.substr(end).starts_with("+="));
}

bool closes_compound(std::string_view word) {
  return is_among(word.substr(0, word.find_first_of("<>&)")), {"fi", "done", "esac", "}"});
}

bool is_bourne_shell(std::string_view shell) {
  const std::vector<std::string> words = split(trim(shell), ' ');
  const bool through_env = file_name_of(words[0]) == "env" && words.size() > 1;
  return is_among(file_name_of(words[through_env ? 1 : 0]),
                  {"", "sh", "bash", "dash", "ksh", "zsh"});
}

std::vector<std::string> ShellText::Command::call() const {
  return {std::find_if_not(std::ranges::find_if_not(words, leads_a_command), words.end(),
                           is_assignment),
          words.end()};
}

std::string ShellText::Command::program() const {
  const std::vector<std::string> rest = call();
  return rest.empty() ? "" : rest.front();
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
    if (separator == 0 && !joins_lines && !context.is_in_comment()) {
      word_ += text[at];
      end_of_words_ = at + 1;
    }
    at += length;
  }
  end_word();
  commands_.back().end = text.size();
  std::erase_if(commands_, [](const Command& command) { return command.words.empty(); });
  open_quote_ = context.unclosed();
  is_continued_ = is_continued_ || context.is_escaped();
}

std::size_t ShellText::take_operator(std::size_t at) {
  const std::string_view rest = text_.substr(at);
  if (rest[0] == ' ' || rest[0] == '\t') {
    end_word();
    return 1;
  }
  if (std::string_view("&|;\n<").find(rest[0]) == std::string_view::npos) return 0;
  // In a redirection or an open ${…}, & and | separate nothing.
  const bool redirects = word_.ends_with('>') || word_.ends_with('<') || rest.starts_with("&>");
  const std::size_t expansion = word_.rfind("${");
  const bool expands =
      expansion != std::string::npos && word_.find('}', expansion) == std::string::npos;
  if (rest.starts_with("<<") && !rest.starts_with("<<<") && !word_.ends_with('<') && !expands)
    has_here_document_ = true;
  for (const std::string_view symbol : {"&&", "||", "|&", ";;&", ";&", "|", "&", ";", "\n"}) {
    if (!rest.starts_with(symbol)) continue;
    if ((redirects || expands) && symbol != "\n" && symbol != ";") return 0;
    end_word();
    commands_.back().in_background = symbol == "&";
    commands_.back().end = at + symbol.size();
    commands_.push_back({.start = at + symbol.size()});
    is_continued_ = is_continued_ || symbol == "&&" || symbol[0] == '|';
    return symbol.size();
  }
  return 0;
}

void ShellText::end_word() {
  if (word_.empty()) return;
  std::vector<std::string>& words = commands_.back().words;
  if (is_among(word_, {"if", "for", "while", "until", "case", "{"}) &&
      std::ranges::all_of(words, leads_a_command))
    ++open_compounds_;
  // Anywhere, so that a mistake here refuses nothing.
  if (closes_compound(word_)) --open_compounds_;
  is_continued_ = false;
  words.push_back(std::exchange(word_, {}));
}

std::string ShellText::dictionary() const {
  for (const Command& command : commands_) {
    // bash expands no braces in the assignments before a program.
    for (const std::string& word : command.call()) {
      if (holds_dictionary(word)) return word;
    }
    if (has_here_document_ && join(command.words, " ").find("<<") != std::string::npos) break;
  }
  return "";
}

std::string ShellText::unclosed() const {
  if (has_here_document_) return "a here-document";
  if (open_quote_ != 0) return open_quote_ == '(' ? "a bracket" : "a quote";
  return open_compounds_ > 0 ? "a loop, condition or block" : "";
}

}  // namespace gpuherd
