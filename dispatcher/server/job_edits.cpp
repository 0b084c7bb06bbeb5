#include "gpuherd/dispatcher/server/job_edits.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/jobs/submission_checks.hpp"
#include "gpuherd/model/jobs/value_filter.hpp"

namespace gpuherd {
namespace {

void refuse_what_would_break_a_pool(const JobSpec& job, const JobEdit& edit) {
  const auto* work = std::get_if<CommandWork>(&job.work);
  if (work != nullptr && work->gives_way &&
      (edit.has_term("log") || edit.has_term("cwd") || edit.has_term("env") || edit.timeout ||
       edit.retries || job.has_dependencies()))
    fail("it is a process of a Python pool, of which only the place and the priority can change");
}

// A request that is repeated after a crash must not add the same again.
template <class Item>
void drop_repeats(std::vector<Item>& items) {
  std::set<Item> seen;
  std::ranges::reverse(items);
  std::erase_if(items, [&](const Item& item) { return !seen.insert(item).second; });
  std::ranges::reverse(items);
}

void refuse_placeholders(const std::vector<std::string>& names, const JobSpec& job) {
  for (const std::string& name : names) {
    if (find_parameter(job.parameters, name) != nullptr)
      fail(
          "{{{}}} is filled in only when a job is submitted; write its value, or use {{id}} in a "
          "log or on_end",
          name);
  }
}

JobSpec edited(JobSpec job, const JobEdit& edit) {
  edit.apply_to(job);
  for (std::vector<Dependency>* list : job.dependencies()) drop_repeats(*list);
  if (auto* command = std::get_if<CommandWork>(&job.work)) drop_repeats(command->variables.entries);
  return job;
}

}  // namespace

Sliced<JobRanges> JobEdits::retry(Retry request) {
  const auto history = jobs_.keep_history();
  // Any job may turn out to be a follower, and a submission may be under way that comes after it.
  const JobRanges stored(
      1, {kAllJobs.first, {std::max<std::uint64_t>(store_.next_id().value, 2) - 1}});
  const auto turn = co_await jobs_.take_turn(stored);
  const JobRanges asked = co_await admission_.lookup().jobs_in(kUnsuccessfulStates, request.jobs);
  // What is about to be skipped because of them has to be retried too.
  while (jobs_.queue().dependencies().has_freed()) co_await std::suspend_always();
  jobs_.store_changes();
  const JobRanges chosen = co_await with_skipped_followers(asked);
  *turn = chosen;
  if (request.edit || request.to_front) {
    Editing editing{request.edit.value_or(JobEdit{}), request.jobs, asked, true};
    co_await prepare(editing, request.to_front);
    co_await carry_out(editing);
  }
  co_await admission_.admit_stored(chosen);
  jobs_.store_changes();
  co_return chosen;
}

Sliced<JobRanges> JobEdits::with_skipped_followers(JobRanges jobs) {
  Slices& slices = jobs_.slices();
  JobSet chosen;
  for (std::deque<JobRange> open(jobs.begin(), jobs.end()); !open.empty(); open.pop_front()) {
    for (JobId job = open.front().first; job <= open.front().last; ++job) {
      for (JobId from; from != JobId{} || chosen.insert(job);) {
        const std::vector<JobId> followers = store_.jobs().skipped_for(job, from, slices.size());
        std::ranges::copy(to_ranges(followers), std::back_inserter(open));
        co_await slices.step(1 + followers.size());
        if (followers.size() < slices.size()) break;
        from = {followers.back().value + 1};
      }
    }
  }
  co_return chosen.within({kAllJobs});
}

Sliced<JobRanges> JobEdits::update(Update request) {
  const auto history = jobs_.keep_history();
  const bool adds_dependencies = !request.edit.after.empty() || !request.edit.after_any.empty();
  // Two updates of different jobs could close a cycle between them.
  const JobRanges guarded = adds_dependencies ? JobRanges(1, kAllJobs) : request.jobs;
  // Not those that arrive while this waits, since it does not wait for their submission.
  const JobRanges shown =
      without(store_.visible(request.jobs), {{store_.next_id(), kAllJobs.last}});
  const auto turn = co_await jobs_.take_turn(guarded);
  Editing editing{std::move(request.edit), request.jobs, jobs_.queue().unfinished_within(shown)};
  co_await prepare(editing, request.to_front);
  const JobRanges changed = co_await carry_out(editing);
  jobs_.store_changes();
  co_return changed;
}

bool JobEdits::applies_to(const Editing& editing, JobId job) const {
  return editing.are_finished ? !jobs_.queue().is_unfinished(job) : jobs_.queue().is_waiting(job);
}

// Leaves the edit with identities and ids, and throws unless every job could run with it.
Sliced<> JobEdits::prepare(Editing& editing, bool to_front) {
  JobEdit& edit = editing.edit;
  const auto is_sibling = [](const Dependency& one) {
    return std::holds_alternative<Siblings>(one);
  };
  if (std::ranges::any_of(edit.after, is_sibling) ||
      std::ranges::any_of(edit.after_any, is_sibling))
    fail("a job in the queue can only be made to wait for ids and names");
  if (to_front && edit.priority) fail("the front is a priority too; give only one of the two");
  if (to_front) edit.priority = jobs_.queue().front_priority();
  if (edit.devices) edit.devices = terms_.stable_names(*edit.devices);
  co_await admission_.look_up(edit.after, editing.batch);
  co_await admission_.look_up(edit.after_any, editing.batch);
  co_await refuse_cycles(editing);
  Admission::turn_into_ids(edit.after, {}, editing.batch);
  Admission::turn_into_ids(edit.after_any, {}, editing.batch);

  if (edit.has_job_id_in("env") || edit.has_job_id_in("cwd"))
    fail("{{id}} cannot be filled into the variables or the folder of a job in the queue");
  const std::vector<std::string> placeholders = edit.placeholders();
  bool has_kernel_job = false;
  bool has_process = false;
  for (const JobRange& range : editing.jobs) {
    for (JobId id = range.first; id <= range.last; ++id) {
      co_await jobs_.slices().step();
      if (!applies_to(editing, id)) continue;
      try {
        const JobSpec job = edited(store_.spec(id), edit);
        (std::holds_alternative<CommandWork>(job.work) ? has_process : has_kernel_job) = true;
        refuse_placeholders(placeholders, job);
        const auto* command = std::get_if<CommandWork>(&job.work);
        const QueuedJob* queued = jobs_.queue().jobs().find(id);
        check_job(job, (queued != nullptr && queued->status.foreground) ||
                           (command != nullptr && command->gives_way));
        refuse_what_would_break_a_pool(job, edit);
        terms_.check(job, *store_.submission_of(id), editing.batch.cache);
      } catch (const Error& error) {
        fail("job {}: {}; nothing was changed", id.value, error.what());
      }
    }
  }
  if (has_kernel_job && !has_process && edit.changes_processes())
    fail(
        "those are kernel jobs, and options such as --gpus, --memory and --env are for commands "
        "and calls");
}

// Also through jobs that have failed or been cancelled, since a retry makes them wait again.
Sliced<> JobEdits::refuse_cycles(const Editing& editing) {
  std::vector<Awaited> open;
  for (const auto& [name, pieces] : editing.batch.names)
    open.insert(open.end(), pieces.begin(), pieces.end());
  std::map<std::string, JobSet> seen;
  while (!open.empty()) {
    const Awaited awaited = std::move(open.back());
    open.pop_back();
    const JobRanges all(1, awaited.jobs);
    const JobRanges unseen = without(all, seen[awaited.name].within(all));
    for (const JobRange& range : unseen) {
      for (JobId id = range.first; id <= range.last; ++id) {
        co_await jobs_.slices().step();
        seen[awaited.name].insert(id);
        const std::vector<StoredJob> job = store_.jobs().read({id, id}, 1);
        if (job.empty() || job[0].status.state == JobState::succeeded) continue;
        if (!awaited.name.empty() && !store_.jobs().bears(id, awaited.name)) continue;
        if (any_contains(editing.jobs, id))
          fail("job {} would wait for itself, directly or through others; nothing was changed",
               id.value);
        std::ranges::move(Admission::awaited_by(store_.spec(id)), std::back_inserter(open));
      }
    }
  }
}

Sliced<JobRanges> JobEdits::carry_out(Editing& editing) {
  co_await change_sweeps(editing);
  Slices& slices = jobs_.slices();
  JobRanges changed;
  for (const JobRange& range : editing.jobs) {
    for (JobId id = range.first; id <= range.last;) {
      co_await slices.step(std::min<std::uint64_t>(range.last.value - id.value + 1, slices.size()));
      // Without a pause from here, in which one of them could start.
      std::vector<std::pair<JobId, JobSpec>> jobs;
      for (; id <= range.last && jobs.size() < slices.size(); ++id) {
        if (applies_to(editing, id)) jobs.emplace_back(id, edited(store_.spec(id), editing.edit));
      }
      store_.rewrite(jobs);
      if (editing.are_finished) continue;
      for (const auto& [job, spec] : jobs) {
        const std::shared_ptr<const SubmissionRecord> origin = store_.submission_of(job);
        jobs_.apply(Updated{job, terms_.terms_of(spec, *origin, editing.batch.cache),
                            editing.edit.retries.has_value()});
        if (!jobs_.queue().jobs().find(job)->awaits_client)
          editing.batch.unreleased[spec.priority].push_back({job, Admission::awaited_by(spec)});
        changed.push_back({job, job});
      }
      co_await admission_.release(editing.batch);
    }
  }
  co_return merge_ranges(std::move(changed));
}

Sliced<> JobEdits::change_sweeps(const Editing& editing) {
  if (!editing.edit.changes_sweeps()) co_return;
  JobId next;
  for (const JobRange& range : editing.jobs) {
    for (next = std::max(next, range.first); next <= range.last; ++next) {
      co_await jobs_.slices().step();
      if (!applies_to(editing, next)) continue;
      const std::vector<SweepRow> known = store_.groups().sweeps_within({next, next});
      SweepRow sweep = known.empty() ? SweepRow{store_.groups().of(next).jobs} : known.front();
      editing.edit.apply_to(sweep.terms, without({sweep.jobs}, editing.named).empty());
      store_.rewrite(sweep);
      admission_.announce(sweep, editing.edit.max_failures && !editing.are_finished);
      next = sweep.jobs.last;
    }
  }
}

}  // namespace gpuherd
