#include "gpuherd/model/jobs/parameter_reads.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <span>

#include "gpuherd/model/jobs/source_tokens.hpp"

namespace gpuherd {
namespace {

bool is_member(const std::vector<Token>& tokens, std::size_t at) {
  return at > 1 && (tokens[at - 1] == "." || (tokens[at - 2] == "-" && tokens[at - 1] == ">"));
}

class ReadFinder {
 public:
  explicit ReadFinder(const std::string& source) : tokens_(tokens_of(source)) {
    for (const Token directive : tokens_) {
      if (!is_directive(directive)) continue;
      const std::vector<Token> words = tokens_of(directive.substr(1));
      for (std::size_t i = 1; i < words.size() && words[0] == "define"; ++i) {
        if (!is_member(words, i)) named_in_macros_.insert(words[i]);
      }
    }
  }

  // Each branch of an #if may have a definition of the entry.
  ParameterSet run(Token entry) {
    std::optional<ParameterSet> read;
    for (std::size_t i = 0; i < tokens_.size(); ++i) {
      if (at(i) != entry || at(i + 1) != "(") continue;
      const std::size_t closing = closing_of(tokens_, i + 1);
      if (at(closing + 1) != "{") continue;
      body_ = {closing + 1, closing_of(tokens_, closing + 1)};
      read = read.value_or(ParameterSet()) | read_among(i + 2, closing);
    }
    return read.value_or(~ParameterSet());
  }

 private:
  [[nodiscard]] Token at(std::size_t position) const {
    return position < tokens_.size() ? tokens_[position] : Token();
  }

  [[nodiscard]] ParameterSet read_among(std::size_t first, std::size_t closing) const {
    ParameterSet read = ~ParameterSet();
    // A directive, or a macro that stands for several, leaves the positions in doubt.
    if (std::ranges::any_of(std::span(tokens_).subspan(first, closing - first), is_directive))
      return read;
    std::size_t position = 0;
    for (std::size_t i = first; i <= closing && position < read.size(); ++i) {
      if (i < closing && at(i) != ",") continue;
      const auto words = std::span(tokens_).subspan(first, i - first);
      if (words.size() < 2 || std::ranges::count(words, "<") != std::ranges::count(words, ">") ||
          std::ranges::count(words, "(") > 0)
        break;
      read[position++] = !is_word(words.back()) || may_read(words.back());
      first = i + 1;
    }
    return read;
  }

  [[nodiscard]] bool may_read(Token parameter) const {
    std::vector<Token> names{parameter};
    for (std::size_t next = 0; next < names.size(); ++next) {
      if (named_in_macros_.contains(names[next])) return true;
      for (std::size_t i = body_.first; i < body_.second; ++i) {
        if (at(i) != names[next] || is_member(tokens_, i) || is_assigned_to(i)) continue;
        const std::optional<Token> alias = pointer_made_from(i);
        if (!alias) return true;
        if (std::ranges::count(names, *alias) == 0) names.push_back(*alias);
      }
    }
    return false;
  }

  // As in `y[i].x = …`, `*(y + i) = …` and `((float4*)y)[i] = …`.
  [[nodiscard]] bool is_assigned_to(std::size_t name) const {
    std::size_t i = name + 1;
    if (at(name - 1) == "(" && at(i) == "+") i = closing_of(tokens_, name - 1);
    for (;; ++i) {
      if (at(i) == "[") {
        i = closing_of(tokens_, i);
      } else if (at(i) == "." || (at(i) == "-" && at(i + 1) == ">")) {
        i += at(i) == "." ? 1 : 2;
      } else if (at(i) != ")") {
        return at(i) == "=" && at(i + 1) != "=";
      }
    }
  }

  // `row`, from `float* row = y + w * i;` or `float* row = &y[w * i];`.
  [[nodiscard]] std::optional<Token> pointer_made_from(std::size_t name) const {
    const bool takes_address = at(name - 1) == "&";
    const std::size_t equals = name - (takes_address ? 2 : 1);
    const std::size_t after =
        takes_address && at(name + 1) == "[" ? closing_of(tokens_, name + 1) + 1 : name + 1;
    const bool is_address = at(after) == ";" || at(after) == "+";
    const bool declares_pointer = at(equals) == "=" && is_word(at(equals - 1)) &&
                                  at(equals - 2) == "*" && is_word(at(equals - 3)) &&
                                  at(equals - 3) != "else";
    return is_address && declares_pointer ? std::optional(at(equals - 1)) : std::nullopt;
  }

  std::vector<Token> tokens_;
  std::set<Token> named_in_macros_;
  std::pair<std::size_t, std::size_t> body_;
};

}  // namespace

ParameterSet parameters_that_may_be_read(const std::string& source, const std::string& entry) {
  if (source.empty()) return {};
  const std::string function = entry.substr(0, entry.find_first_of("< "));
  return ReadFinder(source).run(function.substr(function.rfind(':') + 1));
}

}  // namespace gpuherd
