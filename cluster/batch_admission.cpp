// BatchQueue: the jobs of the file, and those that users add.

#include <algorithm>
#include <numeric>

#include "gpuherd/cluster/batch_queue.hpp"
#include "gpuherd/cluster/node_demand.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/ordering.hpp"

namespace gpuherd {
namespace {

std::vector<std::size_t> in_order(const Submission& submission) {
  const Ordering ordering(submission);
  std::vector<std::size_t> order(submission.jobs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t job) { return ordering.rank(job); });
  return order;
}

bool lacks_an_output(const JobSpec& job) {
  const auto* work = std::get_if<KernelWork>(&job.work);
  return work != nullptr && std::ranges::any_of(work->arguments, [](const Argument& argument) {
           const auto* file = std::get_if<FileArray>(&argument);
           return file != nullptr && !file->written_to().empty() &&
                  !file_exists(file->written_to());
         });
}

}  // namespace

struct BatchQueue::Arrival {
  const Submission& submission;
  JobId first;
  Source source;
  SiblingIndex siblings{submission};
  std::set<std::string> known_names;
  std::set<JobId> outdated;  // done once, but what they read or wrote has changed since

  [[nodiscard]] JobId id_of(std::size_t position) const { return {first.value + position}; }

  [[nodiscard]] JobRange span_of(const Dependency& dependency) const {
    const auto* own = std::get_if<Siblings>(&dependency);
    return own != nullptr ? JobRange{id_of(own->first), id_of(own->last)}
                          : std::get<JobRange>(dependency);
  }

  // 0 if it waits for none of `jobs`.
  JobId first_among(const std::set<JobId>& jobs, const Dependency& dependency) {
    const auto first_in = [&](JobRange range) {
      const auto job = jobs.lower_bound(range.first);
      return job != jobs.end() && *job <= range.last ? *job : JobId{};
    };
    if (first_in(span_of(dependency)) == JobId{}) return {};
    for (const JobRange& run : ids_of(dependency, siblings, first)) {
      if (const JobId job = first_in(run); job != JobId{}) return job;
    }
    return {};
  }
};

std::vector<const NodeDemand*> BatchQueue::weigh(const Submission& submission) {
  for (const KernelSource& source : submission.kernels)
    kernels_[source.id()] = std::make_shared<KernelSource>(source);
  std::vector<const NodeDemand*> demands;
  demands.reserve(submission.jobs.size());
  for (const JobSpec& job : submission.jobs)
    demands.push_back(&*demands_.insert(demand_of(job, kernels_of(job), nodes_)).first);
  return demands;
}

// In every later run it is the same jobs, however those have fared by then.
JobRanges BatchQueue::awaited_as(const std::string& name, AddedJobs& added, bool is_new) {
  const BatchJobs::Bearers bearers = jobs_.bearers_of(name);
  const auto entry_of = [&](JobId job) { return fingerprints_.of(job) + " " + name; };
  if (is_new) {
    for (const JobRange& range : bearers.left_out) {
      for (JobId job = range.first; job <= range.last; ++job)
        added.left_out.push_back(entry_of(job));
    }
    return without(bearers.all, bearers.left_out);
  }
  if (added.left_out.empty()) return bearers.all;
  std::vector<JobId> awaited;
  for (const JobRange& range : bearers.all) {
    for (JobId job = range.first; job <= range.last; ++job) {
      if (!std::ranges::binary_search(added.left_out, entry_of(job))) awaited.push_back(job);
    }
  }
  return to_ranges(awaited);
}

JobRange BatchQueue::add(AddedJobs added, bool is_new) {
  Submission submission = added.submission;
  std::map<std::string, JobRanges> named;
  for (JobSpec& job : submission.jobs) {
    for (std::vector<Dependency>* list : job.dependencies()) {
      for (const Dependency& dependency : std::exchange(*list, {})) {
        if (std::holds_alternative<JobRange>(dependency))
          fail("a job waits for names, and for ids as text");
        const auto* name = std::get_if<std::string>(&dependency);
        if (name == nullptr) {
          list->push_back(dependency);
          continue;
        }
        if (added.first != jobs_.next_id() && parse_range(*name))
          fail("they wait for job {}, and the ids have changed with the job file", *name);
        if (!named.contains(*name)) named[*name] = awaited_as(*name, added, is_new);
        std::ranges::copy(named[*name], std::back_inserter(*list));
      }
    }
  }
  const std::vector<const NodeDemand*> demands = weigh(submission);
  std::ranges::sort(added.left_out);
  if (is_new) journal_->keep(added);
  return admit(std::move(submission), demands,
               is_new ? Source::new_addition : Source::earlier_addition);
}

void BatchQueue::add_earlier_additions() {
  for (AddedJobs& added : journal_->added_earlier()) {
    const std::string what =
        fmt::format("{} added as \"{}\"", counted(added.submission.jobs.size(), "job"),
                    added.submission.groups.at(0).name);
    try {
      add(std::move(added), false);
    } catch (const Error& error) {
      options_.on_notice(fmt::format("leaving out {}: {}", what, error.what()));
    }
  }
}

JobRange BatchQueue::admit(Submission submission, const std::vector<const NodeDemand*>& demands,
                           Source source) {
  const std::vector<std::size_t> order = in_order(submission);
  fingerprints_.add(submission, order);
  demand_of_.insert(demand_of_.end(), demands.begin(), demands.end());
  submission.kernels.clear();
  Arrival arrival{submission, jobs_.next_id(), source};
  BatchNews news = JobsAdded{arrival.first, submission, microseconds_now()};
  desk_->post(news);
  jobs_.apply(std::get<JobsAdded>(std::move(news)));

  for (const std::size_t position : order) admit_job(arrival, position);
  for (JobId first = arrival.first; first < jobs_.next_id();
       first = {jobs_.group_of(first).jobs.last.value + 1}) {
    const auto& [jobs, name, terms, submitted_with] = jobs_.group_of(first);
    const bool has_hook = !terms.on_end.command.empty();
    if (has_hook && queue_.unfinished_within({jobs}).empty()) {
      call_hook(terms.on_end, jobs, true);
    } else if (terms.any()) {
      unlink(hook_marker(jobs.last, true).c_str());
      apply(SweepChanged{jobs, terms.max_running, terms.max_failures, has_hook});
    }
  }
  for (std::size_t position = 0; position < order.size(); ++position) release(arrival, position);
  return {arrival.first, arrival.id_of(order.size() - 1)};
}

void BatchQueue::admit_job(Arrival& arrival, std::size_t position) {
  const JobId id = arrival.id_of(position);
  const JobSpec& job = jobs_.spec(id);
  const bool has_hook = !job.on_end.command.empty();
  if (const JobReport* earlier = outcome_that_stands(arrival, position)) {
    JobChanged news{*earlier};
    news.report.id = id;
    if (earlier->started_at != 0) news.ended_attempt = latest_attempt(*earlier);
    if (earlier->state != JobState::succeeded) unsuccessful_.insert(id);
    post(std::move(news));
    // The earlier run may have been ended before it got to that.
    if (has_hook) call_hook(job.on_end, {id, id}, false);
    return;
  }
  // Or the next run would go by that outcome again, should this one end early.
  if (journal_->earlier_outcome(fingerprints_.of(id)) != nullptr)
    journal_->record(fingerprints_.of(id), jobs_.report(id));
  if (has_hook) unlink(hook_marker(id, false).c_str());
  const JobTerms terms{.needs = NodeRequest{demand_of_[id.value - 1]},
                       .priority = job.priority,
                       .retries = job.retries,
                       .has_on_end = has_hook,
                       .paths = shared_path_uses(job)};
  const bool held = arrival.source == Source::new_addition
                        ? job.held
                        : journal_->earlier_hold(fingerprints_.of(id)).value_or(job.held);
  apply(Admitted{WorkId{id.value}, id, terms, {.last_attempt = job.retries + 1, .held = job.held}});
  if (held != job.held) apply(HeldByUser{id, held});
}

const JobReport* BatchQueue::outcome_that_stands(Arrival& arrival, std::size_t position) const {
  const JobId id = arrival.id_of(position);
  const JobReport* earlier = journal_->earlier_outcome(fingerprints_.of(id));
  if (earlier == nullptr || arrival.source == Source::new_addition) return nullptr;
  // A job of the file is taken out by editing the file, but one that was added only by cancelling
  // it.
  if (earlier->state != JobState::succeeded)
    return arrival.source != Source::file ? earlier : nullptr;

  const JobSpec& job = arrival.submission.jobs[position];
  const auto runs_again = [&](const Dependency& awaited) {
    return queue_.dependencies().unfinished("").last_within(arrival.span_of(awaited)).has_value();
  };
  const auto is_outdated = [&](const Dependency& awaited) {
    return arrival.first_among(arrival.outdated, awaited) != JobId{};
  };
  if (std::ranges::any_of(job.after_any, runs_again) ||
      std::ranges::any_of(job.after, is_outdated) || lacks_an_output(job)) {
    arrival.outdated.insert(id);
    return nullptr;
  }
  return earlier;
}

void BatchQueue::release(Arrival& arrival, std::size_t position) {
  const JobSpec& job = arrival.submission.jobs[position];
  Released event{arrival.id_of(position)};
  for (const std::vector<Dependency>* list : job.dependencies()) {
    for (const Dependency& dependency : *list) {
      const auto* own = std::get_if<Siblings>(&dependency);
      const std::string name = own != nullptr ? own->name : "";
      event.after.push_back({arrival.span_of(dependency), name, list == &job.after_any});
      if (list == &job.after && event.failed == JobId{})
        event.failed = arrival.first_among(unsuccessful_, dependency);
      if (!name.empty() && arrival.known_names.insert(name).second)
        apply(BearersFound{name, ids_of(Siblings{0, arrival.submission.jobs.size() - 1, name},
                                        arrival.siblings, arrival.first)});
    }
  }
  apply(std::move(event));
  // If it was skipped, the next ones must know.
  note_changes();
}

}  // namespace gpuherd
