#include "gpuherd/dispatcher/server/job_lookup.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::string_view kTrimmedFailure = "latest_trimmed_failure";

JobId latest_trimmed_failure(Store& store) {
  return {parse_digits(store.fact(kTrimmedFailure)).value_or(0)};
}

std::optional<JobRange> parse_ids(const std::string& text) {
  const std::vector<std::string> ends = split(text, '-');
  const auto first = parse_digits(ends.front());
  const auto last = parse_digits(ends.back());
  if (ends.size() > 2 || !first || !last) return std::nullopt;
  return JobRange{{*first}, {*last}};
}

}  // namespace

JobRanges find_jobs(Store& store, const std::string& text) {
  const std::optional<JobRange> ids = parse_ids(text);
  if (ids && !store.jobs(*ids, 1).empty()) {
    return {{ids->first, std::min(ids->last, {store.next_id().value - 1})}};
  }
  const JobRanges bearers = store.named(text);
  if (bearers.empty()) {
    if (ids) fail("there is no job {}", text);
    std::vector<std::string> names;
    for (Store::Group& group : store.latest_groups(200)) names.push_back(std::move(group.name));
    const std::string hint = suggest(text, names);
    fail("there is no job called \"{}\"{}", text, hint.ends_with('?') ? hint : "");
  }
  const JobId latest = store.submission_start(bearers.back().first);
  JobRanges found;
  for (const JobRange& range : bearers) {
    if (range.first >= latest) {
      found.push_back(range);
    } else {
      std::ranges::copy(to_ranges(store.jobs_in(kUnfinishedStates, {range})),
                        std::back_inserter(found));
    }
  }
  return merge_ranges(std::move(found));
}

void note_trimmed_failure(Store& store, JobId latest) {
  if (latest > latest_trimmed_failure(store))
    store.set_fact(kTrimmedFailure, std::to_string(latest.value));
}

std::string why_outcome_unknown(Store& store, JobRange range) {
  if (range.first >= store.next_id())
    return fmt::format("job {} is not in the queue; its folder may have been removed",
                       range.first.value);
  range.last = std::min(range.last, latest_trimmed_failure(store));
  if (range.first > range.last || store.tally(range).total() == range.size()) return "";
  return fmt::format(
      "jobs from {} on have left the history, and job {} was among those and did not succeed; "
      "\"history_jobs\" keeps more",
      range.first.value, latest_trimmed_failure(store).value);
}

JobRanges select_passed_over(Store& store, const SelectPassedOver& request) {
  std::vector<JobId> failed;
  for (const std::string& name : request.names) {
    const std::optional<JobRange> ids = parse_ids(name);
    JobRanges bearers = store.named(name);
    if (bearers.empty() || (ids && !store.jobs(*ids, 1).empty())) continue;
    const JobId latest = store.submission_start(bearers.back().first);
    std::erase_if(bearers, [&](const JobRange& range) { return range.first >= latest; });
    std::ranges::copy(
        store.jobs_in(std::array{JobState::failed, JobState::lost}, merge_ranges(bearers)),
        std::back_inserter(failed));
  }
  return to_ranges(failed);
}

JobRanges select_jobs(Store& store, const Select& request) {
  JobRanges found;
  for (const std::string& text : request.names)
    std::ranges::copy(find_jobs(store, text), std::back_inserter(found));
  if (!request.names.empty()) return merge_ranges(std::move(found));
  if (request.scope == Select::Scope::unfinished || request.scope == Select::Scope::awaitable) {
    return to_ranges(store.jobs_in(kUnfinishedStates, {kAllJobs}));
  }
  if (request.scope != Select::Scope::all) {
    std::vector<JobId> failed =
        store.jobs_in(std::array{JobState::failed, JobState::lost}, {kAllJobs});
    if (request.scope == Select::Scope::failed_in_background) {
      std::erase_if(failed,
                    [&](JobId job) { return store.jobs({job, job}, 1).at(0).status.foreground; });
    }
    return to_ranges(failed);
  }
  if (store.next_id() == kAllJobs.first) return {};
  return {{kAllJobs.first, {store.next_id().value - 1}}};
}

}  // namespace gpuherd
