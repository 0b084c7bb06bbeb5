#include "gpuherd/common/text/escape.hpp"

#include <algorithm>

#include <boost/locale/utf.hpp>
#include <fmt/core.h>

namespace gpuherd {
namespace {

namespace utf = boost::locale::utf;

bool is_harmless(utf::code_point point) {
  const bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
  const bool reorders =
      (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return point != utf::illegal && point != utf::incomplete && !control && !reorders;
}

bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80U;
}

std::string escape(std::string_view text, std::string_view kept) {
  std::string safe;
  for (const char* at = text.begin(); at != text.end();) {
    const char* next = at;
    if (is_harmless(utf::utf_traits<char>::decode(next, text.end()))) {
      safe.append(at, next);
      at = next;
      continue;
    }
    if (kept.find(*at) != std::string_view::npos) {
      safe += *at;
    } else {
      safe += *at == '\n' ? "\\n" : fmt::format("\\x{:02x}", static_cast<unsigned char>(*at));
    }
    ++at;
  }
  return safe;
}

}  // namespace

std::string printable(std::string_view text) {
  return escape(text, "");
}

std::string printable_lines(std::string_view text) {
  return escape(text, "\n\t");
}

std::size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

std::string shortened(std::string_view text, std::size_t most) {
  if (count_characters(text) <= most) return std::string(text);
  std::size_t end = 0;
  for (std::size_t seen = 0; !starts_character(text[end]) || ++seen < most;) ++end;
  return std::string(text.substr(0, end)) + "…";
}

std::string shell_word(std::string_view text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@%";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(text);
  }
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + "'";
}

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

}  // namespace gpuherd
