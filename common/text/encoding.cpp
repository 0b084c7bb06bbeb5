#include "gpuherd/common/text/encoding.hpp"

#include <unistd.h>

#include <bit>
#include <iterator>
#include <string_view>
#include <vector>

#include <boost/locale/utf.hpp>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

// `Unit` is char16_t for UTF-16, and char32_t for UTF-32.
template <class Unit>
std::string transcoded(std::string_view bytes, std::endian order) {
  namespace utf = boost::locale::utf;
  constexpr std::string_view kDamaged =
      "this is not text, or it is damaged UTF-{}; save it as UTF-8";
  if (bytes.size() % sizeof(Unit) != 0) fail(kDamaged, 8 * sizeof(Unit));
  std::vector<Unit> units(bytes.size() / sizeof(Unit));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    const std::size_t place = at % sizeof(Unit);
    const std::size_t shift = 8 * (order == std::endian::little ? place : sizeof(Unit) - 1 - place);
    const char32_t byte = static_cast<unsigned char>(bytes[at]);
    units[at / sizeof(Unit)] |= static_cast<Unit>(byte << shift);
  }
  std::string text;
  for (auto next = units.cbegin(); next != units.cend();) {
    const utf::code_point letter = utf::utf_traits<Unit>::decode(next, units.cend());
    if (!utf::is_valid_codepoint(letter)) fail(kDamaged, 8 * sizeof(Unit));
    utf::utf_traits<char>::encode(letter, std::back_inserter(text));
  }
  return text;
}

// Text without a byte-order mark stays as it is, since a command may name a file with any bytes.
std::string to_utf8(std::string bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return transcoded<char32_t>(bytes, std::endian::little);
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return transcoded<char32_t>(bytes, std::endian::big);
  if (bytes.starts_with("\xff\xfe")) return transcoded<char16_t>(bytes, std::endian::little);
  if (bytes.starts_with("\xfe\xff")) return transcoded<char16_t>(bytes, std::endian::big);
  if (bytes.substr(0, 2).find('\0') != std::string::npos)
    fail("this is not text, or it is UTF-16 or UTF-32 without a byte-order mark; save it as UTF-8");
  return bytes;
}

}  // namespace

std::string normalize_text(std::string bytes) {
  bytes = to_utf8(std::move(bytes));
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  std::size_t from = 0;
  while (std::string_view(bytes).substr(from).starts_with(kMark)) from += kMark.size();

  const bool has_line_feeds = bytes.find('\n') != std::string::npos;
  std::size_t to = 0;
  for (; from < bytes.size(); ++from) {
    const bool carriage_return = bytes[from] == '\r';
    if (carriage_return && bytes[from + 1] == '\n') continue;
    bytes[to++] = carriage_return && !has_line_feeds ? '\n' : bytes[from];
  }
  bytes.resize(to);
  return bytes;
}

std::optional<std::size_t> find_invalid_utf8(std::string_view text) {
  for (const char* next = text.begin(); next != text.end();) {
    const auto at = static_cast<std::size_t>(next - text.begin());
    if (!boost::locale::utf::is_valid_codepoint(
            boost::locale::utf::utf_traits<char>::decode(next, text.end())))
      return at;
  }
  return std::nullopt;
}

std::string read_text_file(const std::string& path, std::size_t most_bytes) {
  std::string bytes = path == "-" ? read_to_end(STDIN_FILENO, "standard input", most_bytes)
                                  : read_file(path, most_bytes);
  try {
    return normalize_text(std::move(bytes));
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace gpuherd
