#include "gpuherd/model/jobs/source_tokens.hpp"

#include <algorithm>
#include <cctype>

namespace gpuherd {
namespace {

bool is_in_word(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_' || letter >= 0x80;
}

// Up to the first of `ends` that no backslash protects.
std::size_t length_to(std::string_view text, std::string_view ends) {
  std::size_t length = 1;
  while (length < text.size() && ends.find(text[length]) == std::string_view::npos)
    length += text[length] == '\\' ? 2 : 1;
  return std::min(length, text.size());
}

// 0 unless the text starts with one.
std::size_t comment_length(std::string_view text) {
  if (text.starts_with("//")) return length_to(text, "\n");
  return text.starts_with("/*") ? std::min(text.find("*/", 2), text.size() - 2) + 2 : 0;
}

std::size_t token_length(std::string_view text) {
  if (text[0] == '"' || text[0] == '\'')
    return std::min(length_to(text, text[0] == '"' ? "\"\n" : "'\n") + 1, text.size());
  std::size_t length = 1;
  if (text[0] == '#') {
    while (length < text.size() && text[length] != '\n') {
      const std::string_view rest = text.substr(length);
      const std::size_t plain = rest[0] == '\\' ? 2 : 1;
      length += rest[0] == '"' ? token_length(rest) : std::max(comment_length(rest), plain);
      if (rest[0] == '"' && text[length - 1] == '\n') break;
    }
    return std::min(length, text.size());
  }
  const bool is_number = std::isdigit(static_cast<unsigned char>(text[0])) != 0;
  while (is_in_word(text[0]) && length < text.size() &&
         (is_in_word(text[length]) || (is_number && text[length] == '\'')))
    ++length;
  return length;
}

}  // namespace

std::vector<Token> tokens_of(std::string_view source) {
  std::vector<Token> tokens;
  while (!source.empty()) {
    std::size_t length =
        std::isspace(static_cast<unsigned char>(source[0])) != 0 ? 1 : comment_length(source);
    if (length == 0) length = tokens.emplace_back(source.substr(0, token_length(source))).size();
    source.remove_prefix(length);
  }
  return tokens;
}

std::set<Token> words_of(std::string_view source) {
  std::set<Token> words;
  for (const Token token : tokens_of(source)) {
    for (const Token word : is_directive(token) ? tokens_of(token.substr(1)) : std::vector{token})
      words.insert(word);
  }
  return words;
}

bool is_word(Token token) {
  return !token.empty() && is_in_word(token[0]);
}

std::optional<std::vector<Token>> included_by(Token token) {
  if (!is_directive(token)) return std::nullopt;
  std::vector<Token> words = tokens_of(token.substr(1));
  std::erase(words, "\\");
  if (words.empty() || (!words[0].starts_with("include") && words[0] != "import"))
    return std::nullopt;
  words.erase(words.begin());
  return words;
}

std::size_t closing_of(const std::vector<Token>& tokens, std::size_t opening) {
  constexpr std::string_view kBrackets = "()[]{}";
  const Token closing = kBrackets.substr(kBrackets.find(tokens[opening]) + 1, 1);
  std::size_t depth = 0;
  for (std::size_t i = opening; i < tokens.size(); ++i) {
    if (tokens[i] == tokens[opening]) ++depth;
    if (tokens[i] == closing && --depth == 0) return i;
  }
  return tokens.size();
}

}  // namespace gpuherd
