#include "gpuherd/worker/opencl/build_log.hpp"

#include <fmt/core.h>

#include "gpuherd/common/text/strings.hpp"

namespace gpuherd::opencl {
namespace {

// From the nearest mark above that line; empty if there is none.
std::string place_of(const std::vector<std::string>& source, std::size_t number) {
  constexpr std::string_view kMark = "#line ";
  for (std::size_t above = 1; above < number && number <= source.size(); ++above) {
    const std::string& line = source[number - 1 - above];
    const std::size_t quote = line.find(" \"");
    if (!line.starts_with(kMark) || quote == std::string::npos || quote < kMark.size()) continue;
    const std::uint64_t marked =
        parse_digits(line.substr(kMark.size(), quote - kMark.size())).value_or(1);
    return fmt::format("{}:{}", line.substr(quote + 2, line.size() - quote - 3),
                       marked + above - 1);
  }
  return "";
}

}  // namespace

std::string with_users_lines(const std::string& log, const std::string& source) {
  constexpr std::string_view kNameless = "<kernel>:";
  const std::vector<std::string> source_lines = split(source, '\n');
  std::vector<std::string> lines = split(log, '\n');
  for (std::string& line : lines) {
    if (!line.starts_with(kNameless)) continue;
    const std::size_t end = line.find(':', kNameless.size());
    const auto number = parse_digits(line.substr(kNameless.size(), end - kNameless.size()));
    if (const std::string place = place_of(source_lines, number.value_or(0)); !place.empty())
      line.replace(0, end, place);
  }
  return join(lines, "\n");
}

}  // namespace gpuherd::opencl
