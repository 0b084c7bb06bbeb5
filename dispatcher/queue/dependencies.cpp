#include "gpuherd/dispatcher/queue/dependencies.hpp"

#include <algorithm>
#include <utility>

namespace gpuherd {

void Dependencies::add_bearers(const std::string& name, const JobRanges& jobs, JobId unknown_from) {
  Family& family = named_[name];
  family.unknown_from = unknown_from;
  latest_unknown_from_ = std::max(latest_unknown_from_, unknown_from);
  for (const JobRange& run : all_.unfinished.within(jobs)) {
    for (JobId job = run.first; job <= run.last; ++job) {
      if (family.unfinished.insert(job)) names_of_.emplace(job, &family);
    }
  }
}

void Dependencies::add(JobId job) {
  all_.unfinished.insert(job);
  if (job >= latest_unknown_from_) return;
  // An old job is back, and may bear any name.
  latest_unknown_from_ = {};
  for (auto& [name, family] : named_) family.unknown_from = {};
}

const Dependencies::Family& Dependencies::family(const std::string& name) const {
  static const Family kNobody;
  if (name.empty()) return all_;
  const auto found = named_.find(name);
  return found != named_.end() ? found->second : kNobody;
}

const JobSet& Dependencies::unfinished(const std::string& name) const {
  return family(name).unfinished;
}

JobId Dependencies::bearers_unknown_from(const std::string& name) const {
  return family(name).unknown_from;
}

bool Dependencies::has_gate(const Awaited& awaited) const {
  return family(awaited.name).on_success.by_range.contains(awaited.jobs);
}

std::shared_ptr<const Dependencies::Gate> Dependencies::wait(WorkId waiter,
                                                             const Awaited& awaited) {
  Family& family = awaited.name.empty() ? all_ : named_[awaited.name];
  const std::optional<JobId> last = family.unfinished.last_within(awaited.jobs);
  if (!last) return nullptr;
  Gates& gates = awaited.in_any_way ? family.on_any_end : family.on_success;
  std::shared_ptr<Gate>& gate = gates.by_range[awaited.jobs];
  if (!gate) {
    gate = std::make_shared<Gate>(Gate{awaited});
    gates.index.insert(awaited.jobs);
    gates.watched[*last].insert(awaited.jobs);
  }
  gate->waiters.push_back(waiter);
  return gate;
}

void Dependencies::on_ended(JobId job, bool succeeded) {
  on_ended(all_, job, succeeded);
  while (const auto membership = names_of_.extract(job))
    on_ended(*membership.mapped(), job, succeeded);
  if (all_.unfinished.empty()) named_.clear();
}

void Dependencies::on_ended(Family& family, JobId job, bool succeeded) {
  family.unfinished.erase(job);
  if (!succeeded) {
    for (const JobRange& range : family.on_success.index.take_those_with(job))
      decide(family.on_success, range, job);
  }
  watch_another(family.on_success, family.unfinished, job);
  watch_another(family.on_any_end, family.unfinished, job);
}

void Dependencies::watch_another(Gates& gates, const JobSet& unfinished, JobId job) {
  const auto watchers = gates.watched.extract(job);
  if (!watchers) return;
  std::set<JobRange>& ranges = watchers.mapped();
  const JobId previous = unfinished.last_within({{}, job}).value_or(JobId{});
  while (!ranges.empty() && ranges.rbegin()->first > previous) {
    const JobRange range = ranges.extract(std::prev(ranges.end())).value();
    if (const std::optional<JobId> retried = unfinished.last_within(range)) {
      gates.watched[*retried].insert(range);
    } else {
      gates.index.erase(range);
      decide(gates, range, {});
    }
  }
  if (ranges.empty()) return;
  // The smaller set moves, so that no gate moves often.
  std::set<JobRange>& others = gates.watched[previous];
  if (others.size() < ranges.size()) others.swap(ranges);
  others.merge(ranges);
}

void Dependencies::decide(Gates& gates, JobRange range, JobId failed) {
  const auto gate = gates.by_range.extract(range);
  if (!gate) return;
  gate.mapped()->is_open = failed == JobId{};
  gate.mapped()->failed = failed;
  decided_.push_back(std::move(gate.mapped()));
}

std::optional<Dependencies::Freed> Dependencies::take_freed() {
  if (decided_.empty()) return std::nullopt;
  const Gate& gate = *decided_.front();
  const Freed freed{gate.waiters[freed_of_first_], gate.failed};
  if (++freed_of_first_ == gate.waiters.size()) {
    decided_.pop_front();
    freed_of_first_ = 0;
  }
  return freed;
}

void Dependencies::add_followers(std::set<JobId>& jobs,
                                 const std::function<JobId(WorkId)>& job_of) const {
  std::map<const Gates*, RangeIndex> unseen;
  std::vector<JobId> open(jobs.begin(), jobs.end());
  const auto follow = [&](const Family& family, JobId job) {
    for (const Gates* gates : {&family.on_success, &family.on_any_end}) {
      RangeIndex& index = unseen.try_emplace(gates, gates->index).first->second;
      for (const JobRange& range : index.take_those_with(job)) {
        for (const WorkId waiter : gates->by_range.at(range)->waiters) {
          const JobId follower = job_of(waiter);
          if (follower != JobId{} && jobs.insert(follower).second) open.push_back(follower);
        }
      }
    }
  };
  while (!open.empty()) {
    const JobId job = open.back();
    open.pop_back();
    follow(all_, job);
    for (auto [name, end] = names_of_.equal_range(job); name != end; ++name)
      follow(*name->second, job);
  }
}

}  // namespace gpuherd
