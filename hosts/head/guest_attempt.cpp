#include "gpuherd/hosts/head/guest_attempt.hpp"

#include <fmt/core.h>

#include "gpuherd/common/error.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/model/jobs/command_outcome.hpp"
#include "gpuherd/model/jobs/result_lines.hpp"

namespace gpuherd {

bool GuestAttempt::has_ended() const {
  return std::ranges::all_of(parts, [](const Part& part) { return part.outcome.has_value(); });
}

AttemptEnded GuestAttempt::outcome() const {
  const Part& decisive = parts[first_failure.value_or(0)];
  AttemptEnded whole = *decisive.outcome;
  whole.attempt = id;
  if (parts.size() == 1) return whole;
  if (!whole.reason.empty()) whole.reason = fmt::format("on {}: {}", decisive.host, whole.reason);
  whole.result.result = parts[0].outcome->result.result;
  whole.result.warnings.clear();
  whole.result.finished_at = 0;
  for (const Part& part : parts) {
    for (const std::string& warning : part.outcome->result.warnings)
      whole.result.warnings.push_back(fmt::format("on {}: {}", part.host, warning));
    whole.log_bytes = std::max(whole.log_bytes, part.outcome->log_bytes);
  }
  // The others have then only waited for it, unless its host has lost its record.
  const auto has_succeeded = [](const Part& part) {
    return part.outcome->outcome == JobState::succeeded;
  };
  if (whole.outcome == JobState::queued && std::ranges::any_of(parts, has_succeeded))
    return {id, JobState::lost, decisive.host + " has no record of its part"};
  if (whole.outcome == JobState::queued)
    return {.attempt = id, .outcome = JobState::queued, .own_needs = whole.own_needs};
  // A host that goes away makes the others fail, and they may be the first to tell.
  const auto interrupted = std::ranges::find(
      parts, JobState::running, [](const Part& part) { return part.outcome->outcome; });
  if (interrupted != parts.end()) {
    whole.outcome = JobState::running;
    whole.reason = fmt::format("on {}: {}", interrupted->host, interrupted->outcome->reason);
  }
  return whole;
}

AttemptEnded outcome_from(const JobReport& report) {
  constexpr std::size_t kMostWarnings = 20;
  constexpr std::size_t kLongestStamps = 16 * kKiB;
  // A job that its host has cancelled has a reason only if it has failed besides.
  const bool has_failed = report.state == JobState::skipped ||
                          (report.state == JobState::cancelled && !report.reason.empty());
  AttemptEnded ended{.outcome = has_failed ? JobState::failed : report.state,
                     .reason = shortened(report.reason, kLongestDescription),
                     .result = {.exit_code = report.exit_code,
                                .signal = report.signal,
                                .timed_out = report.command_timed_out,
                                .output_tail = shortened(report.output_tail, kLongestDescription),
                                .inputs = report.inputs.substr(0, kLongestStamps)}};
  for (const std::string& warning : report.warnings) {
    if (ended.result.warnings.size() < kMostWarnings)
      ended.result.warnings.push_back(printable(shortened(warning, kLongestDescription)));
  }
  if (report.attempts > 1)
    ended.result.warnings.push_back(
        fmt::format("was run {} times by its host, as it shared a card", report.attempts));
  ended.ran_out_of_memory =
      report.state == JobState::failed && report.reason.starts_with(kRanOutOfMemory);
  if (report.result.size() <= 2 * kMaxResultBytes &&
      (report.result.empty() || is_result(report.result))) {
    ended.result.result = report.result;
  } else {
    ended.outcome = JobState::failed;
    ended.reason = "its host has sent a result that is no JSON";
  }
  return ended;
}

}  // namespace gpuherd
