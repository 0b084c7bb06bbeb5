#include "gpuherd/model/jobs/result_lines.hpp"

#include <fcntl.h>

#include <ranges>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/encoding.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::uint64_t kLongestCurve = 256 * kMiB;

struct Tail {
  std::string text;
  bool is_whole = true;
};

Tail tail_of(const std::string& path, std::uint64_t most) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return {};
  const struct stat status = inspect(file.get());
  const std::uint64_t size = S_ISREG(status.st_mode) ? status.st_size : 0;
  if (size == 0) return {};
  if (size <= most) return {normalize_text(read_text_at(file.get(), size, 0, path))};
  const std::string text = read_text_at(file.get(), most, size - most, path);
  return {text.substr(std::min(text.find('\n'), text.size())), false};
}

}  // namespace

std::string as_result(std::string_view text) {
  return json_text(
      JsonDocument("$GPUHERD_RESULT", std::string(text), JsonDocument::NonFinite::allowed).root());
}

bool is_result(std::string_view text) try {
  as_result(text);
  return true;
} catch (const Error&) {
  return false;
}

std::string latest_result_in(const std::string& path) try {
  for (const std::uint64_t most : {8 * kKiB, kMaxResultBytes}) {
    const Tail tail = tail_of(path, most);
    if (tail.is_whole && is_result(tail.text)) return as_result(tail.text);
    // What follows the last line break may be half written.
    const std::string_view whole =
        trim(std::string_view(tail.text).substr(0, tail.text.rfind('\n') + 1));
    const std::string_view last = whole.substr(whole.rfind('\n') + 1);
    // A line of an indented document may be JSON by itself.
    if (!last.starts_with(' ') && is_result(last)) return as_result(last);
    if (tail.is_whole) break;
  }
  return "";
} catch (const Error&) {
  return "";
}

std::vector<std::string> curve_in(const std::string& path) try {
  const Tail tail = tail_of(path, kLongestCurve);
  if (tail.is_whole && is_result(tail.text)) return {as_result(tail.text)};
  std::vector<std::string> curve;
  for (const std::string& line : split(tail.text, '\n')) {
    if (!line.empty() && is_result(line)) curve.push_back(as_result(line));
  }
  return curve;
} catch (const Error&) {
  return {};
}

std::string result_file_beside(std::string_view log) {
  return std::string(log.substr(0, log.rfind('.'))) + ".result.json";
}

}  // namespace gpuherd
