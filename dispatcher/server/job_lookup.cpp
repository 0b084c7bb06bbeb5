#include "gpuherd/dispatcher/server/job_lookup.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"

namespace gpuherd {
namespace {

constexpr std::array kFailedStates{JobState::failed, JobState::lost};
// So many runs of ids are cheaper to wait for than a name.
constexpr std::size_t kFewRuns = 16;
// Reading an id is that much less work than changing a job.
constexpr std::size_t kIdsPerStep = 16;
constexpr std::size_t kMostValueIndexes = 8;

}  // namespace

std::optional<JobRanges> JobLookup::by_id(const std::string& text, bool with_trimmed) {
  const std::optional<JobRange> ids = parse_range(text);
  if (!ids) return std::nullopt;
  if (store_.jobs().ids_within(*ids, 1).empty() &&
      !(with_trimmed && store_.failures().removed(*ids, Removal::trimmed)))
    return std::nullopt;
  return store_.visible({{ids->first, std::min(ids->last, {store_.next_id().value - 1})}});
}

JobId JobLookup::first_unfinished_submission() {
  const std::optional<JobId> first = jobs_.queue().dependencies().unfinished("").first();
  return first ? store_.submission_start(*first) : store_.next_id();
}

void JobLookup::refuse_unknown(const std::string& name) {
  if (parse_range(name)) fail("there is no job {}", name);
  std::vector<std::string> names;
  for (JobGroupRow& group : store_.groups().latest(200)) names.push_back(std::move(group.name));
  std::erase(names, name);
  fail("there is no job called \"{}\"{}", name, did_you_mean(name, names));
}

Sliced<JobRanges> JobLookup::read_all(JobRanges ranges, ReadIds read) {
  const std::size_t most = jobs_.slices().size() * kIdsPerStep;
  JobRanges found;
  for (JobRange left : ranges) {
    while (true) {
      const std::vector<JobId> ids = read(left, most);
      std::ranges::copy(to_ranges(ids), std::back_inserter(found));
      co_await jobs_.slices().step(1 + (ids.size() / kIdsPerStep));
      if (ids.size() < most) break;
      left.first = {ids.back().value + 1};
    }
  }
  co_return merge_ranges(std::move(found));
}

Sliced<JobRanges> JobLookup::replaced_among(JobRanges jobs) {
  return read_all(std::move(jobs), [this](JobRange range, std::uint64_t most) {
    return store_.jobs().replaced_within(range, most);
  });
}

Sliced<JobRanges> JobLookup::gathered_in(std::string group) {
  const std::uint64_t revision = store_.revision();
  if (std::exchange(groups_revision_, revision) != revision) groups_.clear();
  if (groups_.contains(group)) co_return groups_.at(group);

  const std::size_t most = jobs_.slices().size() * kIdsPerStep;
  JobRanges found;
  for (JobId from;;) {
    const std::vector<JobId> ids = store_.jobs().gathered_in(group, from, most);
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
    for (std::vector<JobId> ids;
         !(ids = store_.jobs().ids_within(left, jobs_.slices().size())).empty();) {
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

Sliced<JobRanges> JobLookup::by_values(std::string text, bool with_replaced) {
  const std::optional<ValueFilter> filter = ValueFilter::parse(text);
  if (!filter || !filter->key()) co_return JobRanges();
  const JobRanges sweep = co_await by_name(filter->sweep, with_replaced);
  if (sweep.empty()) co_return JobRanges();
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
    if (any_contains(sweep, job) && !store_.jobs().ids_within({job, job}, 1).empty())
      found.push_back(job);
  }
  co_return to_ranges(found);
}

Sliced<JobRanges> JobLookup::named(std::string name, JobRange range) {
  const std::size_t most = jobs_.slices().size() * kIdsPerStep;
  JobRanges found;
  while (true) {
    const JobRanges next = store_.jobs().named(name, range, most + 1);
    const JobRanges runs = merge_ranges(next);
    found.insert(found.end(), runs.begin(), runs.end());
    if (next.size() <= most) co_return store_.visible(merge_ranges(std::move(found)));
    range.first = next.back().first;
    co_await jobs_.slices().step(jobs_.slices().size());
  }
}

Sliced<JobRanges> JobLookup::jobs_in(std::span<const JobState> states, JobRanges ranges,
                                     std::string bearing) {
  JobRanges found;
  for (const JobState state : states) {
    const ReadIds read = [&](JobRange range, std::uint64_t most) {
      return store_.jobs().in_state(state, range, most, bearing);
    };
    const JobRanges in_state = co_await read_all(ranges, read);
    std::ranges::copy(in_state, std::back_inserter(found));
  }
  co_return merge_ranges(std::move(found));
}

Sliced<JobRanges> JobLookup::by_name(std::string name, bool with_replaced) {
  JobRanges found = co_await named(name, kAllJobs);
  if (!with_replaced) {
    const JobRanges replaced = co_await replaced_among(found);
    found = without(found, replaced);
  }
  const JobRanges gathered = co_await gathered_in(name);
  const JobRanges valued = co_await by_values(name, with_replaced);
  for (const JobRanges* more : {&gathered, &valued})
    std::ranges::copy(*more, std::back_inserter(found));
  found = without(merge_ranges(std::move(found)), store_.groups().leaving());
  if (found.empty()) co_return found;

  // `clean` drops the failures of earlier submissions. One of the latest still makes `wait` fail.
  const JobId latest = store_.submission_start(found.back().last);
  if (found.front().first < latest)
    found =
        without(found, store_.failures().cleaned_within({found.front().first, {latest.value - 1}}));
  if (const std::optional<JobId> gone = store_.failures().trimmed_from(name))
    found.push_back({*gone, *gone});
  co_return merge_ranges(std::move(found));
}

Sliced<JobRanges> JobLookup::select(Select request) {
  using Scope = Select::Scope;
  if (request.scope == Scope::earlier_failures) co_return co_await earlier_failures(request.names);
  JobRanges found;
  for (const std::string& text : request.names) {
    JobRanges jobs = by_id(text, request.for_removal).value_or(JobRanges());
    if (jobs.empty()) jobs = co_await by_name(text, request.for_removal);
    if (jobs.empty()) refuse_unknown(text);
    std::ranges::copy(jobs, std::back_inserter(found));
  }
  if (!request.names.empty()) co_return merge_ranges(std::move(found));

  const JobRanges all = without(store_.visible({{kAllJobs.first, {store_.next_id().value - 1}}}),
                                store_.groups().leaving());
  if (request.scope == Scope::all) co_return all;
  if (request.scope == Scope::unfinished) co_return jobs_.queue().unfinished_within(all);
  found = co_await jobs_in(kFailedStates, all);
  if (request.scope == Scope::failed) co_return found;
  const JobRanges replaced = co_await replaced_among(found);
  found = without(found, replaced);
  JobRanges in_foreground;
  for (const JobRange& range : found) {
    for (JobId id = range.first; id <= range.last; ++id) {
      co_await jobs_.slices().step();
      const std::vector<StoredJob> job = store_.jobs().read({id, id}, 1);
      if (!job.empty() && job[0].status.foreground) in_foreground.push_back({id, id});
    }
  }
  co_return without(found, in_foreground);
}

Sliced<JobRanges> JobLookup::earlier_failures(std::vector<std::string> names) {
  JobRanges found;
  for (const std::string& name : names) {
    const std::optional<JobRange> span = store_.jobs().span_of(name);
    if (!span || by_id(name)) continue;
    const JobRanges earlier{{span->first, {store_.submission_start(span->last).value - 1}}};
    const JobRanges failed = co_await jobs_in(kUnsuccessfulStates, earlier, name);
    const JobRanges replaced = co_await replaced_among(failed);
    std::ranges::copy(without(failed, replaced), std::back_inserter(found));
    if (const std::optional<JobId> gone = store_.failures().trimmed_from(name))
      found.push_back({*gone, *gone});
  }
  co_return merge_ranges(std::move(found));
}

Sliced<JobRanges> JobLookup::unreported(JobId submitter, const StateFolder& folder) {
  const ReadIds read = [this](JobRange range, std::uint64_t most) {
    return store_.failures().unreported(range, most);
  };
  const JobRanges later(1, {{submitter.value + 1}, kAllJobs.last});
  const JobRanges failed = co_await read_all(later, read);
  if (submitter == JobId{}) co_return failed;

  JobRanges own;
  for (const JobRange& range : failed) {
    for (JobId job = range.first; job <= range.last; ++job) {
      co_await jobs_.slices().step();
      if (!store_.jobs().ids_within({job, job}, 1).empty() &&
          enclosing_job(store_.submission_of(job)->submitter.environment, folder) == submitter)
        own.push_back({job, job});
    }
  }
  co_return merge_ranges(std::move(own));
}

Sliced<JobRanges> JobLookup::offspring(JobId parent, std::vector<JobId> jobs,
                                       const StateFolder& folder) {
  const ReadIds read = [this](JobRange range, std::uint64_t most) {
    return store_.failures().unreported(range, most);
  };
  const JobRanges later(1, {{parent.value + 1}, kAllJobs.last});
  const JobRanges failed = co_await read_all(later, read);
  for (const JobRange& range : failed) {
    for (JobId job = range.first; job <= range.last; ++job) jobs.push_back(job);
  }
  JobRanges own;
  for (const JobId job : jobs) {
    co_await jobs_.slices().step();
    JobId ancestor = job;
    while (ancestor > parent && !store_.jobs().ids_within({ancestor, ancestor}, 1).empty())
      ancestor =
          std::min(enclosing_job(store_.submission_of(ancestor)->submitter.environment, folder),
                   JobId{ancestor.value - 1});
    if (ancestor == parent && job != parent) own.push_back({job, job});
  }
  co_return merge_ranges(std::move(own));
}

Sliced<JobRanges> JobLookup::needed_with(JobRanges unfinished) {
  const std::size_t most = jobs_.slices().size();
  JobRanges needed;
  std::set<std::string> names;
  for (const JobRange& range : unfinished) {
    for (JobId first = range.first; first <= range.last; first.value += most) {
      const JobRange part{first, std::min(range.last, {first.value + most - 1})};
      for (JobGroupRow& group : store_.groups().within(part, most)) {
        needed.push_back(group.jobs);
        names.insert(std::move(group.name));
      }
      for (std::string& name : store_.jobs().gatherings_within(part)) names.insert(std::move(name));
      co_await jobs_.slices().step(1 + (part.size() / kIdsPerStep));
    }
  }
  for (const std::string& name : names) {
    const JobRanges bearers = co_await by_name(name, false);
    const JobRanges failed = co_await jobs_in(kUnsuccessfulStates, bearers);
    std::ranges::copy(failed, std::back_inserter(needed));
  }
  co_return merge_ranges(std::move(needed));
}

Sliced<std::vector<Awaited>> JobLookup::awaited(std::string text) {
  std::vector<Awaited> pieces;
  const auto add = [&](const JobRanges& ranges, const std::string& name) {
    for (const JobRange& range : ranges) pieces.push_back({range, name});
  };
  if (by_id(text) || ValueFilter::parse(text) ||
      store_.jobs().named(text, kAllJobs, kFewRuns).size() < kFewRuns) {
    const Select request{std::vector(1, text)};
    const JobRanges jobs = co_await select(request);
    add(jobs, "");
    co_return pieces;
  }

  const JobRanges gathered = co_await gathered_in(text);
  add(gathered, "");
  if (const std::optional<JobId> gone = store_.failures().trimmed_from(text))
    add({{*gone, *gone}}, "");
  const std::optional<JobRange> span = store_.jobs().span_of(text);
  if (!span) refuse_unknown(text);
  const JobRanges all = store_.visible({*span});
  const JobRanges failed = co_await jobs_in(kUnsuccessfulStates, all, text);
  const JobRanges replaced = co_await replaced_among(failed);
  add(without(all, replaced), text);
  co_return pieces;
}

Sliced<> JobLookup::find_bearers(std::string name, JobId last) {
  const Dependencies& dependencies = jobs_.queue().dependencies();
  const std::size_t most = jobs_.slices().size() + 2;
  while (dependencies.bearers_unknown_from(name) <= last && !dependencies.unfinished("").empty()) {
    const JobId from =
        std::max(dependencies.bearers_unknown_from(name), first_unfinished_submission());
    const JobRanges runs = store_.jobs().named(name, {from, kAllJobs.last}, most);
    jobs_.apply(NameResolved{name, merge_ranges(runs),
                             runs.size() < most ? store_.next_id() : runs.back().first});
    if (runs.size() == most) co_await jobs_.slices().step(most);
  }
}

std::string JobLookup::why_removed(JobRange range, Removal removal) {
  const std::optional<JobId> failure = store_.failures().removed(range, removal);
  if (!failure) return "";
  return fmt::format("job {} did not succeed, and {}", failure->value,
                     removal == Removal::cleaned
                         ? "has been removed with `gpuherd clean`"
                         : "has left the history; \"history_jobs\" keeps more");
}

}  // namespace gpuherd
