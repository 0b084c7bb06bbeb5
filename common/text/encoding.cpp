#include "gpuherd/common/text/encoding.hpp"

#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <unistd.h>

#include <string_view>

#include <boost/locale/utf.hpp>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"

namespace gpuherd {
namespace {

// RapidJSON's own StringBuffer adds to a null pointer.
struct Sink {
  using Ch = char;
  void Put(char byte) { text.push_back(byte); }  // NOLINT(readability-identifier-naming)

  std::string text;
};

// UTF-8 stays as it is, since a command may name a file with any bytes.
std::string to_utf8(std::string bytes) {
  rapidjson::MemoryStream stream(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(stream);
  if (input.GetType() == rapidjson::kUTF8) return bytes;
  Sink sink;
  using ToUtf8 = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  const std::size_t unit_bytes = input.GetType() < rapidjson::kUTF32LE ? 2 : 4;
  // The input is one unit ahead of what has been taken from it.
  while (input.Tell() < bytes.size() || input.Peek() != 0) {
    if (bytes.size() % unit_bytes != 0 || input.Peek() > U'\U0010FFFF' ||
        !ToUtf8::Transcode(input, sink))
      fail("this is not text, or it is damaged UTF-{}; save it as UTF-8", 8 * unit_bytes);
  }
  return std::move(sink.text);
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
