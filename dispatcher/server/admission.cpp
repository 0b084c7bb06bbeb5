#include "gpuherd/dispatcher/server/admission.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"
#include "gpuherd/model/jobs/same_terms.hpp"

namespace gpuherd {

std::vector<Awaited> Admission::awaited_by(const JobSpec& stored) {
  std::vector<Awaited> awaited;
  for (const std::vector<Dependency>* list : stored.dependencies()) {
    const bool in_any_way = list == &stored.after_any;
    for (const Dependency& dependency : *list) {
      if (const auto* range = std::get_if<JobRange>(&dependency))
        awaited.push_back({*range, "", in_any_way});
      if (const auto* named = std::get_if<Siblings>(&dependency))
        awaited.push_back({{{named->first}, {named->last}}, named->name, in_any_way});
    }
  }
  return awaited;
}

void Admission::turn_into_ids(std::vector<Dependency>& list, JobId first_sibling,
                              const Batch& batch) {
  if (list.empty()) return;
  JobRanges plain;
  std::vector<Dependency> stored;
  const auto add = [&](const Awaited& piece) {
    if (piece.name.empty()) return plain.push_back(piece.jobs);
    stored.emplace_back(Siblings{piece.jobs.first.value, piece.jobs.last.value, piece.name});
  };
  for (const Dependency& dependency : list) {
    if (const auto* own = std::get_if<Siblings>(&dependency)) {
      add({{{first_sibling.value + own->first}, {first_sibling.value + own->last}}, own->name});
    } else {
      std::ranges::for_each(batch.names.at(std::get<std::string>(dependency)), add);
    }
  }
  std::ranges::copy(merge_ranges(std::move(plain)), std::back_inserter(stored));
  list = std::move(stored);
}

Sliced<JobRange> Admission::submit(SubmissionRecord origin, std::shared_ptr<Submit> request,
                                   BeforeRelease before_release) {
  if (const auto known = store_.find_submission(origin.token)) co_return *known;
  const auto history = jobs_.keep_history();
  Slices& slices = jobs_.slices();
  std::vector<JobSpec>& jobs = request->submission.jobs;
  Batch batch;
  for (const KernelSource& source : request->submission.kernels)
    batch.cache.kernels[source.id()] = std::make_shared<KernelSource>(source);
  co_await resolve_names(batch, origin, request->submission);
  JobRanges awaited;
  for (const auto& named : batch.names)
    std::ranges::transform(named.second, std::back_inserter(awaited), &Awaited::jobs);
  awaited = merge_ranges(std::move(awaited));
  // Kept to the end, so that a retry of those finds all that are skipped for them.
  const auto turn_of_awaited = co_await jobs_.take_turn(awaited);

  std::deque<Run> runs;
  Store::Arrival arrival{store_.reserve_ids(jobs.size()), request->foreground};
  while (!arrival.is_complete()) {
    const std::size_t count = std::min(slices.size(), jobs.size() - arrival.stored);
    co_await slices.step(count);
    for (JobSpec& job : std::span(jobs).subspan(arrival.stored, count)) {
      for (std::vector<Dependency>* list : job.dependencies())
        turn_into_ids(*list, arrival.ids.first, batch);
      if (runs.empty() || !have_same_terms(job, *std::prev(&job)))
        runs.push_back({terms_.terms_of(job, origin, batch.cache), awaited_by(job), job.held});
      ++runs.back().jobs;
    }
    store_.add(arrival, origin, request->submission, count);
  }
  // The queue gets the memory that these took.
  for (; !jobs.empty(); jobs.pop_back()) co_await slices.step();
  jobs.shrink_to_fit();
  jobs_.reserve(arrival.ids.size());

  for (JobId id = arrival.ids.first; !runs.empty(); ++id) {
    co_await slices.step();
    const JobTerms& terms = runs.front().terms;
    jobs_.apply(Admitted{jobs_.new_work_ids(1),
                         id,
                         terms,
                         {.foreground = request->foreground,
                          .last_attempt = terms.retries + 1,
                          .held = runs.front().held}});
    if (!request->foreground) batch.unreleased[terms.priority].push_back({id, runs.front().after});
    if (--runs.front().jobs == 0) runs.pop_front();
  }
  for (JobId first = arrival.ids.first; const JobGroup& group : request->submission.groups) {
    if (group.terms.any()) announce({{first, {first.value + group.size - 1}}, group.terms});
    first.value += group.size;
  }
  // An update that came in between would lose the dependencies that it adds.
  const auto own_turn = jobs_.begin_turn({arrival.ids});
  store_.reveal(arrival.ids);
  if (before_release) before_release(arrival.ids);
  co_await release(batch);
  co_await replace_earlier(arrival.ids);
  co_return arrival.ids;
}

// The store has done this for the last slice. Until it is done for the others, the earlier jobs
// count too, so no failure is ever hidden by a job that may yet be abandoned.
Sliced<> Admission::replace_earlier(JobRange jobs) {
  const std::size_t most = jobs_.slices().size();
  for (JobId first = jobs.first; first.value + most <= jobs.last.value; first.value += most) {
    co_await jobs_.slices().step(most);
    try {
      store_.replace_earlier({first, {first.value + most - 1}}, jobs.first);
    } catch (const Error&) {
      co_return;  // The jobs are accepted, also if the disk is full now.
    }
  }
}

// Devices become identities, and the names that jobs wait for are looked up.
Sliced<> Admission::resolve_names(Batch& batch, const SubmissionRecord& origin,
                                  Submission& submission) {
  for (JobSpec& job : submission.jobs) {
    co_await jobs_.slices().step();
    if (&job != submission.jobs.data() && !job.has_dependencies() &&
        have_same_terms(job, *std::prev(&job)))
      continue;
    try {
      const auto* work = std::get_if<KernelWork>(&job.work);
      for (const std::string& id : work != nullptr ? work->kernels() : std::vector<std::string>()) {
        if (!batch.cache.kernels.contains(id)) fail("its kernel is not part of the submission");
      }
      job.devices = terms_.stable_names(job.devices, job.hosts);
      co_await look_up(job.after, batch);
      co_await look_up(job.after_any, batch);
      terms_.check(job, origin, batch.cache);
    } catch (const Error& error) {
      fail("job \"{}\": {}", job.name, error.what());
    }
  }
}

Sliced<> Admission::look_up(std::vector<Dependency>& list, Batch& batch) {
  for (Dependency& dependency : list) {
    if (const auto* range = std::get_if<JobRange>(&dependency))
      dependency = fmt::format("{}-{}", range->first.value, range->last.value);
    const auto* name = std::get_if<std::string>(&dependency);
    if (name == nullptr || batch.names.contains(*name)) continue;
    std::vector<Awaited> awaited = co_await lookup_.awaited(*name);
    batch.names[*name] = std::move(awaited);
  }
}

void Admission::announce(const SweepRow& sweep, bool has_new_max_failures) {
  jobs_.take_changes();
  const SweepTerms& terms = sweep.terms;
  const Tally tally = terms.max_failures > 0 ? jobs_.ledger().tally(sweep.jobs) : Tally{};
  jobs_.apply(SweepChanged{sweep.jobs, terms.max_running, terms.max_failures,
                           !terms.on_end.command.empty(),
                           tally[JobState::failed] + tally[JobState::lost], has_new_max_failures});
}

Sliced<> Admission::place_again() {
  const JobRanges jobs = jobs_.queue().waiting().unplaceable();
  const auto turn = co_await jobs_.take_turn(jobs);
  Batch batch;
  for (const JobRange& range : jobs) {
    for (JobId id = range.first; id <= range.last; ++id) {
      co_await jobs_.slices().step();
      if (!jobs_.queue().is_waiting(id)) continue;
      try {
        const JobSpec spec = store_.spec(id);
        jobs_.apply(Updated{id, terms_.terms_of(spec, *store_.submission_of(id), batch.cache)});
        batch.unreleased[spec.priority].push_back({id, awaited_by(spec)});
      } catch (const Error&) {
        continue;  // It keeps its reason.
      }
    }
  }
  co_await release(batch);
}

Sliced<> Admission::release(JobId job) {
  Batch batch;
  batch.unreleased[0].push_back({job, awaited_by(store_.spec(job))});
  co_await release(batch);
}

Sliced<> Admission::release(Batch& batch) {
  const Dependencies& dependencies = jobs_.queue().dependencies();
  Verdicts verdicts;
  for (auto& priority : batch.unreleased) {
    for (std::deque<Unreleased>& line = priority.second; !line.empty(); line.pop_front()) {
      co_await jobs_.slices().step();
      const std::vector<Awaited>& after = line.front().after;
      // From the start again after each, since a pause may undo the others.
      while (jobs_.queue().is_unfinished(line.front().job)) {
        const auto unknown = std::ranges::find_if(after, [&](const Awaited& awaited) {
          return !awaited.name.empty() &&
                 dependencies.bearers_unknown_from(awaited.name) <= awaited.jobs.last;
        });
        if (unknown == after.end()) break;
        co_await lookup_.find_bearers(unknown->name, unknown->jobs.last);
      }
      const std::size_t unfinished = jobs_.queue().unfinished_jobs();
      jobs_.apply(judge(std::move(line.front()), verdicts));
      // It was skipped, or its failure was in doubt and now stands. Others may wait for it.
      if (jobs_.queue().unfinished_jobs() != unfinished) verdicts.unharmed.clear();
    }
  }
}

// The queue knows only unfinished jobs, so those that have failed already are looked up here.
Released Admission::judge(Unreleased job, Verdicts& verdicts) {
  if (verdicts.slice != jobs_.slices().number()) verdicts = {jobs_.slices().number()};
  for (const Awaited& awaited : job.after) {
    if (awaited.in_any_way || jobs_.queue().dependencies().has_gate(awaited) ||
        verdicts.unharmed.contains(awaited))
      continue;
    if (!verdicts.doomed.contains(awaited)) {
      jobs_.take_changes();
      const std::vector<JobId> failed = jobs_.ledger().unsuccessful(awaited, 1);
      const std::string doom = failed.empty() && awaited.name.empty()
                                   ? lookup_.why_removed(awaited.jobs, Removal::trimmed)
                                   : "";
      if (failed.empty() && doom.empty()) {
        verdicts.unharmed.insert(awaited);
        continue;
      }
      verdicts.doomed[awaited] = {.failed = failed.empty() ? JobId{} : failed[0], .doom = doom};
    }

    Released doomed = verdicts.doomed[awaited];
    doomed.job = job.job;
    return doomed;
  }
  return {job.job, std::move(job.after)};
}

void Admission::recover() {
  const auto to_its_end = [](auto work) {
    while (!work.advance()) continue;
    return work.take();
  };
  constexpr std::array kRunning{JobState::running};
  const JobRanges unfinished = to_its_end(lookup_.jobs_in(kUnfinishedStates, {kAllJobs}));
  to_its_end(admit_stored(unfinished, to_its_end(lookup_.jobs_in(kRunning, {kAllJobs}))));
}

Sliced<> Admission::admit_stored(JobRanges jobs, JobRanges running) {
  if (jobs.empty()) co_return;
  Batch batch;
  jobs_.reserve(count_jobs(jobs));
  const JobId first = jobs.front().first;
  const WorkId first_work = jobs_.new_work_ids(JobRange{first, jobs.back().last}.size());
  const auto admit = [&](JobId id) {
    // Another request may have got to it in a pause.
    if (jobs_.queue().is_unfinished(id)) return;
    jobs_.take_changes();
    for (StoredJob& stored : jobs_.ledger().jobs({id, id}, 1)) {
      if (stored.status.state != JobState::succeeded)
        admit_stored(std::move(stored), {first_work.value + id.value - first.value}, batch);
    }
  };
  for (const JobRange& range : running) {
    for (JobId id = range.first; id <= range.last; ++id) admit(id);
  }
  // From the last, so that after a crash the same retry finds again what it has not done.
  for (const JobRange& range : std::views::reverse(jobs)) {
    for (JobId id = range.last; id >= range.first; --id.value) {
      co_await jobs_.slices().step(2);
      admit(id);
    }
  }
  JobId announced;
  for (const JobRange& range : jobs) {
    if (range.last <= announced) continue;
    for (const SweepRow& sweep : store_.groups().sweeps_within(range)) {
      if (std::exchange(announced, sweep.jobs.last) != sweep.jobs.last) announce(sweep);
    }
  }
  co_await release(batch);
}

void Admission::admit_stored(StoredJob stored, WorkId work, Batch& batch) {
  Admitted event{.work = work, .job = stored.id, .status = std::move(stored.status)};
  const bool running = event.status.state == JobState::running;
  if (running || stored.attempt)
    event.attempt = std::make_unique<AttemptRecord>(
        stored.attempt.value_or(AttemptRecord{.number = event.status.attempts}));
  try {
    const JobSpec spec = store_.spec(stored.id);
    event.terms = terms_.terms_of(spec, *store_.submission_of(stored.id), batch.cache);
    if (!running && (!event.status.foreground || is_finished(event.status.state)))
      batch.unreleased[spec.priority].push_front({stored.id, awaited_by(spec)});
  } catch (const Error& error) {
    // It stays queued: a driver that is broken today may be mended tomorrow.
    event.unplaceable = error.what();
    event.terms.request.devices = 0;
  }
  jobs_.apply(std::move(event));
}

}  // namespace gpuherd
