#include "gpuherd/jobfile/sibling_names.hpp"

#include <utility>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/sibling_index.hpp"

namespace gpuherd {

void SiblingNames::claim(const std::string& name, const Siblings& jobs) {
  if (name.empty() || name.size() > kMaxNameBytes) fail("a name has 1 to {} bytes", kMaxNameBytes);
  refuse_id_as_name(name);
  add_run(names_[name], jobs);
}

void SiblingNames::finish() {
  for (std::size_t job = 0; job < submission_.jobs.size(); ++job) {
    const std::string& group = submission_.jobs[job].group;
    if (!group.empty()) add_run(names_[*groups_.insert(group).first], {job, job});
  }

  // Or each of many jobs that wait for many scattered ones would list them all.
  constexpr std::size_t kMostListed = 16;
  SiblingIndex index(submission_);
  for (auto& [name, bearers] : names_) {
    const Siblings named{bearers.front().first, bearers.back().last, name};
    // A job that was given no name may have got the same one from its command.
    if (bearers.size() > kMostListed && index.runs_of(named) == bearers) bearers = {named};
  }
}

const SiblingNames::Runs* SiblingNames::find_by_name(const std::string& name) {
  // The names that sweeps make up are many and seldom wanted, so they are listed only now.
  if (!names_.contains(name) && name.ends_with(']') && !std::exchange(lists_made_up_names_, true)) {
    for (std::size_t job = 0; job < submission_.jobs.size(); ++job)
      names_.try_emplace(submission_.jobs[job].name, Runs{{job, job}});
  }
  const auto bearers = names_.find(name);
  return bearers != names_.end() ? &bearers->second : nullptr;
}

const SiblingNames::Runs* SiblingNames::find_by_values(const ValueFilter& filter) {
  const auto sweep = names_.find(filter.sweep);
  const std::optional<std::string> wanted = filter.key();
  if (sweep == names_.end() || !wanted) return nullptr;

  const auto [index, is_new] = by_values_.try_emplace(filter.kind());
  SiblingIndex siblings(submission_);
  for (const Siblings& bearers : is_new ? sweep->second : Runs()) {
    for (const Siblings& run : siblings.runs_of(bearers)) {
      for (std::uint64_t job = run.first; job <= run.last; ++job) {
        if (const auto key = filter.key_of(submission_.jobs[job].parameters))
          add_run(index->second[*key], {job, job});
      }
    }
  }
  const auto found = index->second.find(*wanted);
  return found != index->second.end() ? &found->second : nullptr;
}

bool SiblingNames::is_in_queue(const std::string& name) {
  const auto [known, is_new] = queued_.try_emplace(name);
  if (is_new) known->second = in_queue_ && in_queue_(name);
  return known->second;
}

void SiblingNames::resolve(const std::string& name, const JobSpec& waiter,
                           std::vector<Dependency>& into) {
  const Runs* bearers = find_by_name(name);
  if (std::optional<ValueFilter> filter =
          bearers == nullptr ? ValueFilter::parse(name) : std::nullopt) {
    filter->complete_from(waiter.parameters);
    bearers = find_by_values(*filter);
  }
  if (bearers != nullptr) {
    into.insert(into.end(), bearers->begin(), bearers->end());
    // A group also has the jobs of earlier submissions.
    if (groups_.contains(name) && is_in_queue(name)) into.emplace_back(name);
    return;
  }
  const std::string queued = is_in_queue(name) ? name : with_own_values(name, waiter);
  if (!is_in_queue(queued)) refuse(queued, waiter);
  into.emplace_back(queued);
}

void SiblingNames::refuse(const std::string& name, const JobSpec& waiter) const {
  const ValueFilter filter = ValueFilter::parse(name).value_or(ValueFilter());
  for (const auto& [key, value] : filter.values) {
    if (!value && !waiter.parameters.empty() && find_parameter(waiter.parameters, key) == nullptr)
      fail("\"{}\" has no \"{}\" of its own to fill into {}; write {}=VALUE, or leave it out",
           waiter.name, key, name, key);
  }
  if (names_.contains(filter.sweep)) {
    if (filter.key())
      fail("no job of \"{}\" has the values that \"{}\" waits for: {}", filter.sweep, waiter.name,
           name);
    fail(
        "there is no job called \"{0}\" to wait for; write {1}[NAME=VALUE], or {1}[NAME] for the "
        "job that has the same value as this one",
        name, filter.sweep);
  }
  std::vector<std::string> known(groups_.begin(), groups_.end());
  for (const JobGroup& group : submission_.groups) {
    if (names_.contains(group.name)) known.push_back(group.name);
  }
  fail("there is no job called \"{}\" to wait for{}", name, suggest(name, known));
}

std::string with_own_values(const std::string& name, const JobSpec& waiter) {
  std::optional<ValueFilter> filter = ValueFilter::parse(name);
  if (!filter || filter->key()) return name;
  filter->complete_from(waiter.parameters);
  return filter->key() ? filter->text() : name;
}

}  // namespace gpuherd
