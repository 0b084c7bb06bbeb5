#include "gpuherd/cluster/batch_admission.hpp"

#include "gpuherd/cluster/launcher.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/ordering.hpp"
#include "gpuherd/model/jobs/possible_inputs.hpp"

namespace gpuherd {

struct BatchAdmission::Arrival {
  const Submission& submission;
  JobId first;
  SiblingIndex siblings{submission};
  std::optional<std::set<std::string>> shared_files;  // found when they are first needed

  [[nodiscard]] JobId id_of(std::size_t position) const { return {first.value + position}; }

  bool waits_for_any(const std::set<JobId>& jobs, const Dependency& dependency) {
    const auto has_any = [&](JobRange range) {
      return jobs.lower_bound(range.first) != jobs.upper_bound(range.last);
    };
    const auto* own = std::get_if<Siblings>(&dependency);
    if (own != nullptr && !has_any({id_of(own->first), id_of(own->last)})) return false;
    return std::ranges::any_of(ids_of(dependency, siblings, first), has_any);
  }
};

JobRanges run_to_end(Dispatcher& dispatcher, Sliced<JobRanges> request) {
  std::optional<Sliced<JobRanges>> ended;
  dispatcher.settle();
  dispatcher.run(std::move(request),
                 [&](Sliced<JobRanges>& work) { ended.emplace(std::move(work)); });
  while (!ended) {
    dispatcher.settle();
    dispatcher.jobs().slices().advance();
  }
  return ended->take();
}

namespace {

// Its jobs may have gone on writing for a while, unless it ended with none of them running.
std::int64_t end_of_last_run(const RecordFolder& record) {
  constexpr std::int64_t kMinute = 60'000'000;
  struct stat pulse{};
  if (stat(record.pulse().c_str(), &pulse) != 0) return INT64_MAX;
  const std::int64_t last_beat = microseconds_of(pulse.st_mtim);
  try {
    const auto last = decode<BatchPulse>(read_file(record.pulse(), kMaxMessageBytes));
    return last.has_ended && last.unfinished.empty() ? last_beat : last_beat + kMinute;
  } catch (const Error&) {
    return last_beat + kMinute;  // Another version has written it.
  }
}

// The changes before the last run were looked at when that began.
void refuse_if_possible_input_changed(const Submission& job_file, const BatchOptions& options) {
  std::vector<std::string> assumed_old = options.assumed_old;
  assumed_old.insert(assumed_old.end(), {options.job_file, options.record_folder});
  PossibleInputs possible_inputs(job_file.jobs, assumed_old);
  const std::int64_t end = end_of_last_run({options.record_folder});
  if (end == INT64_MAX) return;
  for (const JobSpec& job : job_file.jobs) possible_inputs.refuse_if_changed(job, end);
}

}  // namespace

void BatchAdmission::begin(Submission job_file, const BatchOptions& options) {
  if (options.resume) refuse_if_possible_input_changed(job_file, options);
  admit(std::move(job_file), rank_0_, true, [&] { recorder_.open(options.resume); });
  for (AddedJobs& added : recorder_.journal().added_earlier()) {
    const std::string what =
        fmt::format("{} added as \"{}\"", counted(added.submission.jobs.size(), "job"),
                    added.submission.groups.at(0).name);
    try {
      add(std::move(added), false);
    } catch (const Error& error) {
      options.on_notice(fmt::format("leaving out {}: {}", what, error.what()));
    }
  }
  std::set<std::string> names_to_run;
  for (const JobId job : options.resume ? to_run_ : std::set<JobId>())
    names_to_run.insert(printable(dispatcher_.store().spec(job).name));
  recorder_.journal().void_superseded(recorder_.fingerprints().all(), names_to_run);
  to_run_.clear();
  if (!options.resume) return;
  changed_ += recorder_.journal().outdated(recorder_.fingerprints().all());
  options.on_notice(fmt::format("resuming: {} done already; {} changed since",
                                counted(recorder_.inherited_successes(), "job"),
                                with_commas(changed_)));
}

JobRange BatchAdmission::add(Submit request) {
  request.submitter.environment =
      without_launcher_variables(std::move(request.submitter.environment));
  return add({.first = dispatcher_.store().next_id(),
              .submission = std::move(request.submission),
              .submitter = std::move(request.submitter)},
             true);
}

// In every later run it is the same jobs, however those have fared by then.
JobRanges BatchAdmission::awaited_as(const std::string& name, AddedJobs& added, bool is_new) {
  const JobRanges all =
      run_to_end(dispatcher_, dispatcher_.lookup().select({.names = {name}, .for_removal = true}));
  const auto entry_of = [&](JobId job) { return recorder_.fingerprints().of(job) + " " + name; };
  if (is_new) {
    JobRanges awaited = run_to_end(dispatcher_, dispatcher_.lookup().select({.names = {name}}));
    for (const JobRange& range : without(all, awaited)) {
      for (JobId job = range.first; job <= range.last; ++job)
        added.left_out.push_back(entry_of(job));
    }
    return awaited;
  }
  std::vector<JobId> awaited;
  for (const JobRange& range : all) {
    for (JobId job = range.first; job <= range.last; ++job) {
      if (!std::ranges::binary_search(added.left_out, entry_of(job))) awaited.push_back(job);
    }
  }
  return to_ranges(awaited);
}

JobRange BatchAdmission::add(AddedJobs added, bool is_new) {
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
        if (added.first != dispatcher_.store().next_id() && parse_range(*name))
          fail("they wait for job {}, and the ids have changed with the job file", *name);
        if (!named.contains(*name)) named[*name] = awaited_as(*name, added, is_new);
        std::ranges::copy(named[*name], std::back_inserter(*list));
      }
    }
  }
  std::ranges::sort(added.left_out);
  const JobRange ids{dispatcher_.store().next_id(),
                     {dispatcher_.store().next_id().value + submission.jobs.size() - 1}};
  return admit(std::move(submission), added.submitter.value_or(rank_0_), !is_new, [&] {
    if (is_new) recorder_.journal().keep(added);
    if (added.submitter) with_own_submitter_.push_back(ids);
  });
}

JobRange BatchAdmission::admit(Submission submission, Submitter submitter, bool may_inherit,
                               const std::function<void()>& on_accepted) {
  const auto request =
      std::make_shared<Submit>(Submit{random_token(), std::move(submitter), submission});
  const auto before_release = [&](JobRange ids) {
    try {
      on_accepted();
    } catch (const Error& error) {
      // The queue has jobs now that the record cannot have.
      throw std::runtime_error(error.what());
    }
    const std::vector<std::size_t> order = in_order(submission);
    recorder_.add(ids.first, submission, order);
    Arrival arrival{submission, ids.first};
    for (JobId id = ids.first; id <= ids.last; ++id) {
      if (const auto* earlier =
              recorder_.journal().earlier_outcome(recorder_.fingerprints().of(id)))
        recorder_.stamps().note_run(submission.jobs[id.value - ids.first.value], earlier->inputs);
    }
    for (const std::size_t position : may_inherit ? order : std::vector<std::size_t>())
      take_up_earlier_run(arrival, position);
    recorder_.forget_hooks_of_unfinished(ids.first, submission);
  };
  Pins pins = dispatcher_.pinner().pin_now(dispatcher_.pinner().wanted_by(*request));
  // The record's readers have no other way to a job's code.
  for (std::size_t at = 0; at < submission.jobs.size(); ++at)
    submission.jobs[at] = with_pins(request->submission.jobs[at], pins);
  return run_to_end(dispatcher_,
                    dispatcher_.submit(request, std::nullopt, std::move(pins), before_release))
      .at(0);
}

void BatchAdmission::take_up_earlier_run(Arrival& arrival, std::size_t position) {
  const JobId id = arrival.id_of(position);
  const std::string& fingerprint = recorder_.fingerprints().of(id);
  const Journal::Outcome* earlier = recorder_.journal().earlier_outcome(fingerprint);
  if (earlier != nullptr && !is_outdated(arrival, position, *earlier))
    return recorder_.inherit(id, earlier->report);
  to_run_.insert(id);
  if (earlier != nullptr) {
    ++changed_;
    // Or the next run would go by that outcome again, should this one end early.
    recorder_.journal().record(
        fingerprint, {.report = {.id = id, .name = arrival.submission.jobs[position].name}});
  }
  if (const std::optional<bool> held = recorder_.journal().earlier_hold(fingerprint))
    dispatcher_.jobs().apply(HeldByUser{id, *held});
}

bool BatchAdmission::is_outdated(Arrival& arrival, std::size_t position,
                                 const Journal::Outcome& earlier) {
  if (earlier.report.state != JobState::succeeded) return false;
  const JobSpec& job = arrival.submission.jobs[position];
  if (!arrival.shared_files) arrival.shared_files = named_by_several(arrival.submission.jobs);
  const auto runs_again = [&](const Dependency& awaited) {
    return arrival.waits_for_any(to_run_, awaited);
  };
  return std::ranges::any_of(job.after, runs_again) ||
         std::ranges::any_of(job.after_any, runs_again) || lacks_an_output(job) ||
         recorder_.stamps().have_changed(job, earlier.inputs, *arrival.shared_files);
}

}  // namespace gpuherd
