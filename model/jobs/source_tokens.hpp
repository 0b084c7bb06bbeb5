// As much of C's grammar as it takes to find a function in a user's source.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

namespace gpuherd {

// A word, one other letter, a literal in quotes, or a whole preprocessor directive. It lies in the
// source.
using Token = std::string_view;

// Leaves comments out.
std::vector<Token> tokens_of(std::string_view source);

inline bool is_directive(Token token) {
  return token.starts_with('#');
}

// Those of its directives too.
std::set<Token> words_of(std::string_view source);

// A name, a keyword or a number.
bool is_word(Token token);

// What follows `#include` in such a directive. Nothing for any other token.
std::optional<std::vector<Token>> included_by(Token token);

// The position of what closes the bracket at `opening`, or else the number of tokens.
std::size_t closing_of(const std::vector<Token>& tokens, std::size_t opening);

}  // namespace gpuherd
