#include "gpuherd/client/batch_jobs.hpp"

#include <algorithm>
#include <unordered_set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/value_filter.hpp"

namespace gpuherd {
namespace {

void add_job(JobRanges& jobs, JobId job) {
  if (!jobs.empty() && jobs.back().last.value + 1 >= job.value) {
    jobs.back().last = job;
  } else {
    jobs.push_back({job, job});
  }
}

void count_in_ids(Dependency& dependency, JobId first) {
  auto* siblings = std::get_if<Siblings>(&dependency);
  if (siblings == nullptr) return;
  siblings->first += first.value;
  siblings->last += first.value;
  if (siblings->name.empty()) dependency = JobRange{{siblings->first}, {siblings->last}};
}

}  // namespace

// An earlier success stays, since a batch is one experiment and its record has each of them.
void BatchJobs::replace_earlier(const std::vector<JobSpec>& later) {
  if (tally_.total() == tally_.unfinished() + tally_[JobState::succeeded]) return;
  std::unordered_set<std::uint64_t> keys;
  for (const JobSpec& job : later) keys.insert(work_key(job));
  for (Job& job : jobs_) {
    if (job.state.state > JobState::succeeded && keys.contains(work_key(job.spec)))
      job.is_replaced = true;
  }
}

void BatchJobs::apply(JobsAdded news) {
  if (news.first != next_id())
    fail("the batch's record is damaged: job {} is missing", next_id().value);
  replace_earlier(news.submission.jobs);
  for (std::uint64_t first = news.first.value; JobGroup & group : news.submission.groups) {
    groups_.push_back({{{first}, {first + group.size - 1}},
                       std::move(group.name),
                       std::move(group.terms),
                       news.first});
    first += group.size;
  }
  for (JobSpec& spec : news.submission.jobs) {
    for (std::vector<Dependency>* list : spec.dependencies()) {
      for (Dependency& dependency : *list) count_in_ids(dependency, news.first);
    }
    JobReport state{.id = next_id(), .submitted_at = news.at, .held = spec.held};
    jobs_.push_back({std::move(spec), std::move(state)});
    ++tally_[JobState::queued];
  }
  by_values_.clear();
}

void BatchJobs::apply(JobChanged news) {
  Job& job = jobs_.at(news.report.id.value - 1);
  --tally_[job.state.state];
  ++tally_[news.report.state];
  news.report.submitted_at = job.state.submitted_at;
  job.state = std::move(news.report);
  if (!is_finished(job.state.state)) job.is_replaced = false;
  if (news.ended_attempt) job.attempts.push_back(std::move(*news.ended_attempt));
}

void BatchJobs::apply(JobEdited news) {
  jobs_.at(news.job.value - 1).spec = std::move(news.spec);
  groups_.at(&group_of(news.job) - groups_.data()).terms = std::move(news.sweep);
  names_.clear();
  first_without_names_ = {1};
}

JobRanges BatchJobs::existing(const JobRanges& jobs) const {
  return without(merge_ranges(jobs), {{{0}, {0}}, {next_id(), {INT64_MAX}}});
}

JobReport BatchJobs::report(JobId job) const {
  JobReport report = state(job);
  report.name = spec(job).name;
  describe_in(report, spec(job));
  // An earlier run may have had it under another id.
  if (!state(job).log.empty()) report.log = state(job).log;
  return report;
}

const BatchJobs::Group& BatchJobs::group_of(JobId job) const {
  return groups_.at(std::ranges::lower_bound(groups_, job, {},
                                             [](const Group& group) { return group.jobs.last; }) -
                    groups_.begin());
}

const JobRanges* BatchJobs::find_by_name(const std::string& name) {
  for (JobId& job = first_without_names_; job < next_id(); ++job) {
    for (const std::string* own : {&spec(job).name, &spec(job).group, &group_of(job).name}) {
      if (!own->empty()) add_job(names_[*own], job);
    }
  }
  const auto found = names_.find(name);
  return found != names_.end() ? &found->second : nullptr;
}

const JobRanges* BatchJobs::find_by_values(const std::string& name) {
  const std::optional<ValueFilter> filter = ValueFilter::parse(name);
  const std::optional<std::string> wanted = filter ? filter->key() : std::nullopt;
  const JobRanges* sweep = wanted ? find_by_name(filter->sweep) : nullptr;
  if (sweep == nullptr) return nullptr;

  const auto [index, is_new] = by_values_.try_emplace(filter->kind());
  for (const JobRange& range : is_new ? *sweep : JobRanges()) {
    for (JobId job = range.first; job <= range.last; ++job) {
      if (const auto key = filter->key_of(spec(job).parameters)) add_job(index->second[*key], job);
    }
  }
  const auto found = index->second.find(*wanted);
  return found != index->second.end() ? &found->second : nullptr;
}

JobRanges BatchJobs::without_replaced(const JobRanges& jobs, const std::string& group) const {
  JobRanges kept;
  for (const JobRange& range : jobs) {
    for (JobId job = range.first; job <= range.last; ++job) {
      if (!jobs_.at(job.value - 1).is_replaced || spec(job).group == group) add_job(kept, job);
    }
  }
  return kept;
}

JobRanges BatchJobs::select(const std::string& name) {
  const std::optional<JobRange> ids = parse_range(name);
  if (ids && ids->first < next_id() && ids->last != JobId{}) return existing({*ids});
  JobRanges found;
  for (const JobRanges* jobs : {find_by_name(name), find_by_values(name)}) {
    if (jobs != nullptr)
      std::ranges::copy(without_replaced(*jobs, name), std::back_inserter(found));
  }
  if (!found.empty()) return merge_ranges(std::move(found));
  if (ids) fail("the batch has no job {}", name);

  std::vector<std::string> known(groups_.size());
  std::ranges::transform(groups_, known.begin(), &Group::name);
  fail("the batch has no job called \"{}\"{}", name, did_you_mean(name, known));
}

}  // namespace gpuherd
