#include "gpuherd/client/output/columns.hpp"

#include <algorithm>
#include <clocale>
#include <cwchar>

#include <boost/locale/utf.hpp>

namespace gpuherd {
namespace {

// Takes the first character off `text`, and returns its columns.
std::size_t take_character(std::string_view& text) {
  const char* next = text.begin();
  const auto point = boost::locale::utf::utf_traits<char>::decode(next, text.end());
  text = {next, text.end()};
  if (point < 0x80) return 1;
  // Whatever the user's locale, all that is printed is UTF-8.
  static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  auto* const before = uselocale(utf8);
  const int width = wcwidth(static_cast<wchar_t>(point));
  uselocale(before);
  return width < 0 ? 1 : width;
}

}  // namespace

std::size_t columns_of(std::string_view text) {
  std::size_t columns = 0;
  while (!text.empty()) columns += take_character(text);
  return columns;
}

std::string_view first_columns(std::string_view text, std::size_t columns) {
  std::size_t taken = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t start = text.size() - rest.size();
    taken += take_character(rest);
    if (taken > columns) return text.substr(0, start);
  }
  return text;
}

std::string cut_middle_to(std::string_view text, std::size_t columns) {
  std::size_t left = columns_of(text);
  if (left <= columns) return std::string(text);
  const std::string start = std::string(first_columns(text, columns / 3)) + "…";
  while (!text.empty() && left + columns_of(start) > columns) left -= take_character(text);
  return start + std::string(text);
}

std::vector<std::string_view> wrapped(std::string_view text, std::size_t columns) {
  std::vector<std::string_view> lines;
  do {
    std::string_view line = first_columns(text, std::max<std::size_t>(columns, 2));
    const std::size_t space = text.rfind(' ', line.size());
    if (line != text && space != std::string_view::npos && space > 0) line = line.substr(0, space);
    lines.push_back(line);
    text.remove_prefix(line.size());
    if (text.starts_with(' ')) text.remove_prefix(1);
  } while (!text.empty());
  return lines;
}

std::string cut_to(std::string_view text, std::size_t columns) {
  if (first_columns(text, columns) == text) return std::string(text);
  return std::string(first_columns(text, std::max<std::size_t>(columns, 1) - 1)) + "…";
}

}  // namespace gpuherd
