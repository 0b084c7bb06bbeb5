#include "gpuherd/client/resume.hpp"

#include <numeric>
#include <set>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/fingerprints.hpp"
#include "gpuherd/model/jobs/images.hpp"
#include "gpuherd/model/jobs/input_stamps.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/jobs/ordering.hpp"
#include "gpuherd/model/jobs/possible_inputs.hpp"
#include "gpuherd/model/jobs/script_words.hpp"

namespace gpuherd {
namespace {

struct Earlier {
  JobId id;
  JobState state = JobState::queued;
  std::int64_t started_at = 0;
  std::int64_t finished_at = 0;
  std::int64_t submitted_at = 0;
  std::string inputs;
  std::optional<Image> image;
  std::int64_t code_from = 0;  // when it got its code; 0 if it has yet to
};

std::string key_of(const JobSpec& job) {
  // A line's number is in its job's name, and changes when other lines come or go.
  return digest(fmt::format("{}\n{}", base_name(job.name), what_it_does(job)));
}

// After a crash, a new dispatcher takes a moment to find that a running job is lost.
void await_takeover(Queue& queue, const JobRanges& jobs) {
  const auto until = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (!jobs.empty() && queue.overview(jobs, 0).tally[JobState::running] > 0 &&
         std::chrono::steady_clock::now() < until)
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

// Its result would be out of date, and a second job beside it would write the same files.
void refuse_if_stale(const JobSpec& job, const Earlier& unfinished) {
  for (const std::string& path : files_named_by(job).paths) {
    struct stat status{};
    if (unfinished.code_from != 0 && stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
        microseconds_of(status.st_mtim) > unfinished.code_from && is_surely_input(path))
      fail("job {0} is still at work with an older {1}; `gpuherd cancel {0}` first",
           unfinished.id.value, file_name_of(path));
  }
}

// By what they do, from the first to the latest.
std::map<std::string, std::vector<Earlier>> earlier_jobs(Queue& queue, const Submission& submission,
                                                         PossibleInputs& possible_inputs,
                                                         InputStamps& stamps) {
  std::set<std::string> names;
  for (const JobGroup& group : submission.groups) names.insert(group.name);
  JobRanges jobs;
  for (const std::string& name : names) {
    if (queue.has_job(name))
      std::ranges::copy(queue.select_for_removal({name}), std::back_inserter(jobs));
  }
  jobs = merge_ranges(std::move(jobs));
  if (queue.started_dispatcher()) await_takeover(queue, jobs);
  std::map<std::string, std::vector<Earlier>> earlier;
  queue.for_each_job_in_detail(jobs, [&](const JobReport& job, const JobDetails& details) {
    Earlier& one = earlier[key_of(details.spec)].emplace_back(
        Earlier{job.id, job.state, job.started_at, job.finished_at, job.submitted_at});
    for (const AttemptReport& attempt : details.attempts) {
      stamps.note_attempt(details.spec, attempt.inputs);
      possible_inputs.note_run(attempt.started_at,
                               attempt.finished_at != 0 ? attempt.finished_at : INT64_MAX);
    }
    if (!details.attempts.empty()) one.inputs = details.attempts.back().inputs;
    if (job.state == JobState::running) one.code_from = job.started_at;
    const auto* work = std::get_if<CommandWork>(&details.spec.work);
    if (work != nullptr) one.image = work->image;
    if (work != nullptr && work->runs_snapshot()) one.code_from = job.submitted_at;
  });
  return earlier;
}

// No keeper stamps a kernel's files, so these go by their times.
bool has_newer_input(const JobSpec& job, std::int64_t started_at) {
  return std::ranges::any_of(std::get<KernelWork>(job.work).arguments,
                             [&](const Argument& argument) {
                               const auto* file = std::get_if<FileArray>(&argument);
                               struct stat status{};
                               return file != nullptr && file->read_from() != file->written_to() &&
                                      stat(file->read_from().c_str(), &status) == 0 &&
                                      microseconds_of(status.st_ctim) > started_at;
                             });
}

class Resumer {
 public:
  Resumer(Queue& queue, Submission& submission, const std::vector<std::string>& assumed_old)
      : queue_(queue),
        submission_(submission),
        shared_files_(named_by_several(submission.jobs)),
        siblings_(submission),
        possible_inputs_(submission.jobs, assumed_old),
        stand_ins_(submission.jobs.size()) {
    auto earlier = earlier_jobs(queue, submission, possible_inputs_, stamps_);
    std::map<std::string, std::size_t> twins;
    for (const JobSpec& job : submission.jobs) {
      const std::string key = key_of(job);
      ++twins[key];
      if (earlier.contains(key)) stamps_.note_run(job, earlier[key].back().inputs);
    }
    for (const std::size_t position : in_order(submission)) {
      const std::string key = key_of(submission.jobs[position]);
      std::vector<Earlier>& candidates = earlier[key];
      // A later run of a job has overwritten what an earlier one made. Twins cannot be told apart.
      for (bool may_try = true; may_try && !candidates.empty(); candidates.pop_back()) {
        if (stands_in(candidates.back(), position)) stand_ins_[position] = candidates.back();
        may_try = !stand_ins_[position] && twins[key] > 1;
      }
    }
  }

  Resumption apply() && {
    std::vector<JobSpec>& jobs = submission_.jobs;
    new_positions_.assign(1, 0);
    std::vector<JobId> unfinished;
    for (const std::optional<Earlier>& stand_in : stand_ins_) {
      new_positions_.push_back(new_positions_.back() + (stand_in ? 0 : 1));
      if (stand_in && !is_finished(stand_in->state)) unfinished.push_back(stand_in->id);
    }
    for (std::size_t position = 0; position < jobs.size(); ++position) {
      if (stand_ins_[position]) continue;
      for (std::vector<Dependency>* list : jobs[position].dependencies()) *list = renumbered(*list);
    }
    for (std::size_t first = 0; JobGroup & group : submission_.groups) {
      const std::size_t end = first + group.size;
      group.size = new_positions_[end] - new_positions_[first];
      first = end;
    }
    std::erase_if(submission_.groups, [](const JobGroup& group) { return group.size == 0; });
    std::vector<JobSpec> left;
    for (std::size_t position = 0; position < jobs.size(); ++position) {
      if (!stand_ins_[position]) left.push_back(std::move(jobs[position]));
    }
    const std::uint64_t done = jobs.size() - left.size() - unfinished.size();
    jobs = std::move(left);
    return {done, outdated_, to_ranges(unfinished)};
  }

 private:
  // When the last of those siblings has ended, or the end of time if one is yet to.
  std::int64_t end_of(const Siblings& awaited) {
    const auto [known, is_new] = ends_.try_emplace(awaited);
    for (const Siblings& run : is_new ? siblings_.runs_of(awaited) : std::vector<Siblings>()) {
      for (std::size_t position = run.first; position <= run.last; ++position) {
        const std::optional<Earlier>& job = stand_ins_[position];
        const std::int64_t end = job && is_finished(job->state) ? job->finished_at : kUnfinished;
        known->second = std::max(known->second, job ? end : kToRun);
      }
    }
    return known->second;
  }

  std::int64_t end_of(const std::string& name) {
    const auto [known, is_new] = ends_by_name_.try_emplace(name);
    if (!is_new) return known->second;
    queue_.for_each_job(queue_.select({name}), [&end = known->second](const JobReport& job) {
      end = std::max(end, is_finished(job.state) ? job.finished_at : kUnfinished);
    });
    return known->second;
  }

  bool has_other_image(const CommandWork& work, const Earlier& earlier) {
    if (!earlier.image) return false;
    const auto [known, is_new] = digests_.try_emplace(work.container);
    if (is_new)
      known->second = pull_image(work.container, earlier.image->engine, Environment::current(),
                                 queue_.folder().path() + "/images")
                          .digest;
    return known->second != earlier.image->digest;
  }

  const std::set<std::string>& variables_changed_since(const Earlier& earlier) {
    const auto [known, is_new] = changed_variables_.try_emplace(earlier.submitted_at);
    if (!is_new) return known->second;
    const Environment then = queue_.submitter_of(earlier.id).environment;
    const Environment now = Environment::current();
    for (const Environment* one : {&then, &now}) {
      for (const std::string& entry : one->entries) {
        const std::string name = entry.substr(0, entry.find('='));
        if (then.get(name) != now.get(name) && !describes_session(name) &&
            !is_among(name, {"PATH", "PWD", "_", "TERM", "CUDA_VISIBLE_DEVICES"}))
          known->second.insert(name);
      }
    }
    return known->second;
  }

  // Only one that it names counts, since any login brings some of its own.
  bool has_other_variable(const JobSpec& job, const Earlier& earlier) {
    const auto& work = std::get<CommandWork>(job.work);
    const std::set<std::string>& changed = variables_changed_since(earlier);
    if (changed.empty()) return false;
    const ScriptWords own = words_in_shell(join(work.arguments, " "));
    const NamedFiles files = files_named_by(job);
    return std::ranges::any_of(changed, [&](const std::string& name) {
      return !work.variables.get(name) &&
             (own.words.contains(name) || stamps_.have_word(files, name));
    });
  }

  bool stands_in(const Earlier& earlier, std::size_t position) {
    if (earlier.state > JobState::succeeded) return false;
    JobSpec job = submission_.jobs[position];
    std::int64_t awaited_end = 0;
    for (const std::vector<Dependency>* list : job.dependencies()) {
      for (const Dependency& dependency : *list) {
        if (const auto* awaited = std::get_if<Siblings>(&dependency))
          awaited_end = std::max(awaited_end, end_of(*awaited));
        if (const auto* name = std::get_if<std::string>(&dependency))
          awaited_end = std::max(awaited_end, end_of(*name));
      }
    }
    if (!is_finished(earlier.state)) {
      refuse_if_stale(job, earlier);
      if (std::holds_alternative<CommandWork>(job.work) && has_other_variable(job, earlier))
        fail(
            "job {0} is still at work with another value of a variable that it names; `gpuherd "
            "cancel {0}` first",
            earlier.id.value);
      return awaited_end != kToRun;
    }
    auto* command = std::get_if<CommandWork>(&job.work);
    if (command != nullptr) fill_in_job_id(*command, earlier.id);
    const bool is_outdated =
        awaited_end > earlier.started_at ||
        (command != nullptr
             ? stamps_.have_changed(job, earlier.inputs, shared_files_) ||
                   has_other_image(*command, earlier) || has_other_variable(job, earlier)
             : lacks_an_output(job) || has_newer_input(job, earlier.started_at));
    outdated_ += is_outdated ? 1 : 0;
    if (is_outdated) return false;
    possible_inputs_.refuse_if_changed(job, earlier.started_at);
    possible_inputs_.refuse_if_edited(job, stamps_.possibly_edited(job, earlier.inputs));
    return true;
  }

  const std::vector<Dependency>& renumbered(const Siblings& awaited) {
    const auto [known, is_new] = renumbered_.try_emplace(awaited);
    if (!is_new) return known->second;
    std::vector<JobId> unfinished;
    for (const Siblings& run : siblings_.runs_of(awaited)) {
      if (new_positions_[run.last + 1] > new_positions_[run.first])
        known->second.emplace_back(
            Siblings{new_positions_[run.first], new_positions_[run.last + 1] - 1});
      for (std::size_t position = run.first; position <= run.last; ++position) {
        if (stand_ins_[position] && !is_finished(stand_ins_[position]->state))
          unfinished.push_back(stand_ins_[position]->id);
      }
    }
    for (const JobRange& range : to_ranges(unfinished))
      known->second.emplace_back(format_range(range));
    return known->second;
  }

  std::vector<Dependency> renumbered(const std::vector<Dependency>& list) {
    std::vector<Dependency> result;
    for (const Dependency& dependency : list) {
      if (const auto* awaited = std::get_if<Siblings>(&dependency)) {
        std::ranges::copy(renumbered(*awaited), std::back_inserter(result));
      } else {
        result.push_back(dependency);
      }
    }
    return result;
  }

  static constexpr std::int64_t kToRun = INT64_MAX;
  static constexpr std::int64_t kUnfinished = INT64_MAX - 1;

  Queue& queue_;
  Submission& submission_;
  std::set<std::string> shared_files_;
  SiblingIndex siblings_;
  InputStamps stamps_;
  PossibleInputs possible_inputs_;
  std::vector<std::optional<Earlier>> stand_ins_;  // by position
  std::vector<std::size_t> new_positions_;
  std::map<Siblings, std::int64_t> ends_;
  std::map<std::string, std::int64_t> ends_by_name_;
  std::map<std::string, std::string> digests_;                       // by the image's name
  std::map<std::int64_t, std::set<std::string>> changed_variables_;  // by the time of submission
  std::map<Siblings, std::vector<Dependency>> renumbered_;
  std::uint64_t outdated_ = 0;
};

}  // namespace

std::string Resumption::text() const {
  return fmt::format(
      "resuming: {} done already; {} changed since{}", counted(done, "job"), with_commas(outdated),
      unfinished.empty()
          ? ""
          : fmt::format("; {} still in the queue", with_commas(count_jobs(unfinished))));
}

Resumption leave_out_done(Queue& queue, Submission& submission,
                          const std::vector<std::string>& assumed_old) {
  if (!queue.record().empty()) fail("a batch is resumed with `gpuherd cluster --resume`");
  return Resumer(queue, submission, assumed_old).apply();
}

}  // namespace gpuherd
