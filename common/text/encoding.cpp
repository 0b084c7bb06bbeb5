#include "gpuherd/common/text/encoding.hpp"

#include <unistd.h>

#include <optional>
#include <string_view>

#include <boost/locale/encoding_utf.hpp>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

using namespace std::string_view_literals;

struct WideEncoding {
  std::size_t unit_bytes;
  bool big_endian;
};

// Without a mark, the zero bytes of a first ASCII character give the encoding away.
std::optional<WideEncoding> detect_wide(std::string_view bytes) {
  if (bytes.size() < 2) return std::nullopt;
  if (bytes.starts_with("\0\0"sv)) return WideEncoding{4, true};
  if (bytes.starts_with("\xfe\xff") || bytes[0] == '\0') return WideEncoding{2, true};
  if (bytes.starts_with("\xff\xfe") || bytes[1] == '\0') {
    return WideEncoding{bytes.substr(2).starts_with("\0\0"sv) ? 4U : 2U, false};
  }
  return std::nullopt;
}

template <class Unit>
std::string to_utf8(std::string_view bytes, bool big_endian) {
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), 0);
  for (std::size_t i = 0; i < units.size() * sizeof(Unit); ++i) {
    const std::size_t place = big_endian ? sizeof(Unit) - 1 - (i % sizeof(Unit)) : i % sizeof(Unit);
    const std::uint32_t byte = static_cast<unsigned char>(bytes[i]);
    units[i / sizeof(Unit)] |= static_cast<Unit>(byte << (8 * place));
  }
  try {
    if (bytes.size() % sizeof(Unit) != 0) throw boost::locale::conv::conversion_error();
    return boost::locale::conv::utf_to_utf<char>(units, boost::locale::conv::stop);
  } catch (const boost::locale::conv::conversion_error&) {
    fail("this is not text, or it is damaged UTF-{}; save it as UTF-8", 8 * sizeof(Unit));
  }
}

}  // namespace

std::string normalize_text(std::string bytes) {
  if (const auto wide = detect_wide(bytes)) {
    bytes = wide->unit_bytes == 2 ? to_utf8<char16_t>(bytes, wide->big_endian)
                                  : to_utf8<char32_t>(bytes, wide->big_endian);
  }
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
