#include "gpuherd/client/output/live.hpp"

#include <ranges>

#include "gpuherd/client/output/log_reader.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/json/document.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/redraws.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/jobs/result_lines.hpp"

namespace gpuherd {

std::vector<std::string> curve_of(const JobReport& job) {
  std::vector<std::string> curve;
  if (job.state != JobState::queued && job.attempts > 0) curve = curve_in(job.result_file);
  if (curve.empty() && !job.result.empty()) curve.push_back(job.result);
  return curve;
}

std::string last_line_of_log(const JobReport& job) try {
  if (job.state != JobState::running || job.log.empty()) return "";
  LogReader log(job.log);
  log.skip_to_last(4 * kKiB);
  for (const std::string& line : settled_lines(log.read_more()) | std::views::reverse) {
    if (!trim(line).empty()) return shortened(trim(line), 200);
  }
  return "";
} catch (const Error&) {
  return "";
}

std::string result_in_brief(const JobReport& job) try {
  constexpr std::size_t kLongest = 60;
  if (job.result.empty()) return "";
  const JsonDocument result("the result", job.result, JsonDocument::NonFinite::allowed);
  if (result.root().kind != JsonValue::Kind::object) return shortened(job.result, kLongest);
  std::vector<std::string> members;
  for (const JsonValue& member : result.root().items | std::views::take(kLongest)) {
    const bool is_fraction = member.kind == JsonValue::Kind::number &&
                             member.text.find_first_of(".eE") != std::string::npos;
    const std::optional<double> number = is_fraction ? parse_number(member.text) : std::nullopt;
    members.push_back(member.key + "=" +
                      (number ? fmt::format("{:.4g}", *number) : json_text(member)));
  }
  return shortened(join(members, " "), kLongest);
} catch (const Error&) {
  return "";
}

}  // namespace gpuherd
