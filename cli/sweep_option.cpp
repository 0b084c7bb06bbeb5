#include "gpuherd/cli/sweep_option.hpp"

#include <algorithm>

#include "gpuherd/cli/term_options.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"

namespace gpuherd {
namespace {

// A comma stays in its value inside brackets, and after a backslash.
std::vector<std::string> split_values(const std::string& list) {
  std::vector<std::string> values;
  for (const std::string& part : split_commas({list})) {
    if (!values.empty() && values.back().ends_with('\\')) {
      values.back().back() = ',';
      values.back() += part;
    } else {
      values.push_back(part);
    }
  }
  return values;
}

std::vector<std::string> ends_of_range(std::string_view text) {
  std::vector<std::string> parts;
  for (std::size_t dots = 0; dots != std::string_view::npos;
       text.remove_prefix(dots == std::string_view::npos ? 0 : dots + 2)) {
    dots = text.find("..");
    parts.emplace_back(text.substr(0, dots));
  }
  const auto is_numeric = [](const std::string& part) {
    return part.find_first_of("0123456789") != std::string::npos &&
           part.find_first_not_of("0123456789+-.eE") == std::string::npos;
  };
  return parts.size() > 1 && std::ranges::all_of(parts, is_numeric) ? parts
                                                                    : std::vector<std::string>();
}

// As in bash, 08..10 keeps its width.
void add_range(const std::string& text, const std::vector<std::string>& parts,
               std::vector<std::string>& values) {
  constexpr std::int64_t kLargest = INT64_MAX / 4;
  const auto number = [&](const std::string& part) {
    return parse_integer_within(part, -kLargest, kLargest);
  };
  const auto is_whole = [&](const std::string& part) {
    return part.find('.') == std::string::npos && number(part);
  };
  if (parts.size() > 3 || !std::ranges::all_of(parts, is_whole) ||
      (parts.size() == 3 && number(parts[2]) == 0))
    fail(
        "a range has whole numbers, as in 1..5 or 0..100..10, and {} does not; list other values "
        "with commas",
        text);

  const std::int64_t from = *number(parts[0]);
  const std::int64_t span = *number(parts[1]) - from;
  const std::int64_t step =
      std::abs(parts.size() == 3 ? *number(parts[2]) : 1) * (span < 0 ? -1 : 1);
  if (std::cmp_greater_equal((span / step) + static_cast<std::int64_t>(values.size()),
                             kMaxJobsPerFile))
    fail("this sweep has more than the limit of {} jobs", with_commas(kMaxJobsPerFile));
  const auto is_padded = [](const std::string& part) { return part.size() > 1 && part[0] == '0'; };
  const std::size_t width =
      is_padded(parts[0]) || is_padded(parts[1]) ? std::max(parts[0].size(), parts[1].size()) : 1;
  for (std::int64_t i = 0; i <= span / step; ++i)
    values.push_back(fmt::format("{:0{}}", from + (i * step), width));
}

}  // namespace

JsonValue sweep_member(const std::vector<std::string>& entries) {
  JsonValue sweep = object_member("sweep", entries, "NAME=A,B,C or NAME=1..5");
  for (JsonValue& axis : sweep.items) {
    if (std::ranges::count(sweep.items, axis.key, &JsonValue::key) > 1)
      fail("--sweep has \"{0}\" twice; list all its values at once, as in {0}=1,2", axis.key);
    std::vector<std::string> values;
    for (const std::string& typed : split_values(axis.text)) {
      const std::string value(trim(typed));
      if (value.empty()) fail("--sweep {}={} has an empty value", axis.key, axis.text);
      const std::vector<std::string> ends = ends_of_range(value);
      ends.empty() ? values.push_back(value) : add_range(value, ends, values);
    }
    axis = list_member(axis.key, values);
  }
  return sweep;
}

}  // namespace gpuherd
