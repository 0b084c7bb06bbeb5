#include "gpuherd/dispatcher/server/job_lookup.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

constexpr std::array kFailedStates{JobState::failed, JobState::lost};
// So many runs of ids are cheaper to wait for than a name.
constexpr std::size_t kFewRuns = 16;
// Reading an id is that much less work than changing a job.
constexpr std::size_t kIdsPerStep = 16;
constexpr std::size_t kMostValueIndexes = 8;

}  // namespace

std::optional<JobRanges> JobLookup::by_id(const std::string& text) {
  const std::optional<JobRange> ids = parse_range(text);
  if (!ids || store_.ids_within(*ids, 1).empty()) return std::nullopt;
  return store_.visible({{ids->first, std::min(ids->last, {store_.next_id().value - 1})}});
}

JobId JobLookup::first_unfinished_submission() {
  const std::optional<JobId> first = jobs_.queue().dependencies().unfinished("").first();
  return first ? store_.submission_start(*first) : store_.next_id();
}

std::optional<JobLookup::Bearers> JobLookup::bearers_of(const std::string& name) {
  const std::optional<JobRange> span = store_.span_of(name);
  if (!span) {
    if (!store_.gathered_in(name, {}, 1).empty()) return std::nullopt;
    if (parse_range(name)) fail("there is no job {}", name);
    std::vector<std::string> names;
    for (Store::Group& group : store_.latest_groups(200)) names.push_back(std::move(group.name));
    const std::string hint = suggest(name, names);
    fail("there is no job called \"{}\"{}", name, hint.ends_with('?') ? hint : "");
  }
  const JobId latest = store_.submission_start(span->last);
  return Bearers{{first_unfinished_submission(), {latest.value - 1}}, {latest, span->last}};
}

Sliced<JobRanges> JobLookup::gathered_in(std::string group) {
  const std::uint64_t revision = store_.revision();
  if (std::exchange(groups_revision_, revision) != revision) groups_.clear();
  if (groups_.contains(group)) co_return groups_.at(group);

  const std::size_t most = jobs_.slices().size() * kIdsPerStep;
  JobRanges found;
  for (JobId from;;) {
    const std::vector<JobId> ids = store_.gathered_in(group, from, most);
    std::ranges::copy(to_ranges(ids), std::back_inserter(found));
    if (ids.size() < most) break;
    from = {ids.back().value + 1};
    co_await jobs_.slices().step(jobs_.slices().size());
  }
  found = store_.visible(merge_ranges(std::move(found)));
  if (!found.empty() && store_.revision() == revision) groups_[group] = found;
  co_return found;
}

Sliced<JobLookup::ValueIndex> JobLookup::index_values(ValueFilter filter, JobRanges sweep) {
  ValueIndex index{std::move(sweep)};
  for (JobRange left : index.covered) {
    for (std::vector<JobId> ids; !(ids = store_.ids_within(left, jobs_.slices().size())).empty();) {
      for (const JobId job : ids) {
        if (auto key = filter.key_of(store_.spec(job).parameters))
          index.jobs.emplace(std::move(*key), job);
      }
      left.first = {ids.back().value + 1};
      co_await jobs_.slices().step(ids.size());
    }
  }
  co_return index;
}

Sliced<JobRanges> JobLookup::by_values(std::string text) {
  const std::optional<ValueFilter> filter = ValueFilter::parse(text);
  if (!filter || !filter->key()) co_return JobRanges();
  const std::optional<JobRange> span = store_.span_of(filter->sweep);
  if (!span && store_.gathered_in(filter->sweep, {}, 1).empty()) co_return JobRanges();
  // A job of that very name is meant, unless the sweep has been submitted again since.
  const std::optional<JobRange> namesakes = store_.span_of(text);
  if (namesakes && (!span || namesakes->last >= store_.submission_start(span->last)))
    co_return JobRanges();

  const Select whole{std::vector(1, filter->sweep)};
  const JobRanges sweep = co_await select(whole);
  const std::string kind = filter->kind();
  if (!by_values_.contains(kind) || !without(sweep, by_values_.at(kind).covered).empty()) {
    ValueIndex index = co_await index_values(*filter, sweep);
    if (by_values_.size() >= kMostValueIndexes) by_values_.clear();
    by_values_[kind] = std::move(index);
  }
  std::vector<JobId> found;
  for (auto [entry, end] = by_values_[kind].jobs.equal_range(*filter->key()); entry != end;
       ++entry) {
    const JobId job = entry->second;
    if (any_contains(sweep, job) && !store_.ids_within({job, job}, 1).empty()) found.push_back(job);
  }
  co_return to_ranges(found);
}

Sliced<JobRanges> JobLookup::named(std::string name, JobRange range) {
  const std::size_t most = jobs_.slices().size() * kIdsPerStep;
  JobRanges found;
  while (true) {
    const JobRanges next = store_.named(name, range, most + 1);
    const JobRanges runs = merge_ranges(next);
    found.insert(found.end(), runs.begin(), runs.end());
    if (next.size() <= most) co_return store_.visible(merge_ranges(std::move(found)));
    range.first = next.back().first;
    co_await jobs_.slices().step(jobs_.slices().size());
  }
}

Sliced<JobRanges> JobLookup::jobs_in(std::span<const JobState> states, JobRanges ranges,
                                     std::string bearing) {
  const std::size_t most = jobs_.slices().size() * kIdsPerStep;
  JobRanges found;
  for (const JobRange& range : ranges) {
    for (const JobState state : states) {
      for (JobRange left = range;;) {
        const std::vector<JobId> ids = store_.jobs_in(state, left, most, bearing);
        std::ranges::copy(to_ranges(ids), std::back_inserter(found));
        co_await jobs_.slices().step(1 + (ids.size() / kIdsPerStep));
        if (ids.size() < most) break;
        left.first = {ids.back().value + 1};
      }
    }
  }
  co_return merge_ranges(std::move(found));
}

Sliced<JobRanges> JobLookup::select(Select request) {
  using Scope = Select::Scope;
  JobRanges found;
  for (const std::string& text : request.names) {
    JobRanges jobs = by_id(text).value_or(JobRanges());
    if (jobs.empty()) jobs = co_await by_values(text);
    if (jobs.empty()) {
      jobs = co_await gathered_in(text);
      if (const std::optional<Bearers> bearers = bearers_of(text)) {
        const JobRanges earlier = co_await named(text, bearers->earlier);
        std::ranges::copy(jobs_.queue().unfinished_within(earlier), std::back_inserter(found));
        const JobRanges latest = co_await named(text, bearers->latest);
        std::ranges::copy(latest, std::back_inserter(found));
      }
    }
    std::ranges::copy(jobs, std::back_inserter(found));
  }
  if (!request.names.empty()) co_return merge_ranges(std::move(found));

  const JobRanges all = store_.visible({{kAllJobs.first, {store_.next_id().value - 1}}});
  if (request.scope == Scope::all) co_return all;
  if (request.scope == Scope::unfinished || request.scope == Scope::awaitable)
    co_return jobs_.queue().unfinished_within(all);
  found = co_await jobs_in(kFailedStates, all);
  if (request.scope == Scope::failed) co_return found;
  JobRanges in_foreground;
  for (const JobRange& range : found) {
    for (JobId id = range.first; id <= range.last; ++id) {
      co_await jobs_.slices().step();
      const std::vector<StoredJob> job = store_.jobs({id, id}, 1);
      if (!job.empty() && job[0].status.foreground) in_foreground.push_back({id, id});
    }
  }
  co_return without(found, in_foreground);
}

Sliced<JobRanges> JobLookup::select(SelectPassedOver request) {
  JobRanges found;
  for (const std::string& name : request.names) {
    const std::optional<JobRange> span = store_.span_of(name);
    if (!span || by_id(name) || !store_.gathered_in(name, {}, 1).empty()) continue;
    const JobRanges earlier{{span->first, {store_.submission_start(span->last).value - 1}}};
    const JobRanges failed = co_await jobs_in(kFailedStates, earlier, name);
    std::ranges::copy(failed, std::back_inserter(found));
  }
  co_return merge_ranges(std::move(found));
}

Sliced<std::vector<Awaited>> JobLookup::awaited(std::string text) {
  std::vector<Awaited> pieces;
  const auto add = [&](const JobRanges& ranges, const std::string& name) {
    for (const JobRange& range : ranges) pieces.push_back({range, name});
  };
  JobRanges plain = by_id(text).value_or(JobRanges());
  if (plain.empty()) plain = co_await by_values(text);
  add(plain, "");
  if (!plain.empty()) co_return pieces;
  plain = co_await gathered_in(text);
  add(plain, "");
  const std::optional<Bearers> known = bearers_of(text);
  if (!known) co_return pieces;
  const Bearers bearers = *known;
  if (const JobRanges few = store_.named(text, bearers.earlier, kFewRuns); few.size() < kFewRuns) {
    add(store_.visible(jobs_.queue().unfinished_within(merge_ranges(few))), "");
  } else {
    co_await find_bearers(text, bearers.earlier.last);
    const JobRange span{
        jobs_.queue().dependencies().unfinished(text).first().value_or(kAllJobs.last),
        bearers.earlier.last};
    jobs_.take_changes();
    add(without(store_.visible({span}),
                to_ranges(jobs_.ledger().unsuccessful({span, text}, SIZE_MAX))),
        text);
  }
  const JobRanges latest = co_await named(text, bearers.latest);
  latest.size() < kFewRuns ? add(latest, "") : add({bearers.latest}, text);
  co_return pieces;
}

Sliced<> JobLookup::find_bearers(std::string name, JobId last) {
  const Dependencies& dependencies = jobs_.queue().dependencies();
  const std::size_t most = jobs_.slices().size() + 2;
  while (dependencies.bearers_unknown_from(name) <= last && !dependencies.unfinished("").empty()) {
    const JobId from =
        std::max(dependencies.bearers_unknown_from(name), first_unfinished_submission());
    const JobRanges runs = store_.named(name, {from, kAllJobs.last}, most);
    jobs_.report(BearersFound{name, merge_ranges(runs),
                              runs.size() < most ? store_.next_id() : runs.back().first});
    if (runs.size() == most) co_await jobs_.slices().step(most);
  }
}

std::string JobLookup::why_removed(JobRange range, Removal removal) {
  const std::optional<JobId> failure = store_.removed_failure(range, removal);
  if (!failure) return "";
  return fmt::format("job {} did not succeed, and {}", failure->value,
                     removal == Removal::cleaned
                         ? "has been removed with `gpuherd clean`"
                         : "has left the history; \"history_jobs\" keeps more");
}

}  // namespace gpuherd
