#include "gpuherd/dispatcher/server/admission.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"

namespace gpuherd {
namespace {

// As most jobs of a sweep have, so that what is worked out for one holds for the next.
bool have_same_terms(const JobSpec& one, const JobSpec& other) {
  const auto* command = std::get_if<CommandWork>(&one.work);
  const auto* others = std::get_if<CommandWork>(&other.work);
  const auto terms = [](const JobSpec& job, const CommandWork& work) {
    return std::tie(work.gpus, work.memory, work.host, work.grace, work.gives_way,
                    work.learns_memory, work.preemptible, job.devices, job.model, job.after,
                    job.after_any, job.priority, job.retries, job.timeout, job.held);
  };
  return command != nullptr && others != nullptr && terms(one, *command) == terms(other, *others) &&
         (!command->learns_memory || base_name(one.name) == base_name(other.name)) &&
         one.on_end.command.empty() == other.on_end.command.empty() &&
         (!command->call || one.group == other.group) &&
         process_terms(*command) == process_terms(*others);
}

}  // namespace

JobTerms Admission::terms_of(const JobSpec& job, const SubmissionRecord& origin, Needs needs) {
  return {std::move(needs),     static_cast<ExecutorId>(job.work.index()),
          job.priority,         job.retries,
          origin.depth,         !job.on_end.command.empty(),
          shared_path_uses(job)};
}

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

Sliced<JobRange> Admission::submit(SubmissionRecord origin, std::shared_ptr<Submit> request) {
  if (const auto known = store_.find_submission(origin.token)) co_return *known;
  const auto history = jobs_.keep_history();
  Slices& slices = jobs_.slices();
  std::vector<JobSpec>& jobs = request->submission.jobs;
  Batch batch;
  for (const KernelSource& source : request->submission.kernels)
    batch.kernels[source.id()] = std::make_shared<KernelSource>(source);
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
        runs.push_back(
            {terms_of(job, origin, needs_of(job, origin, batch)), awaited_by(job), job.held});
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
    jobs_.report(Admitted{jobs_.new_work_ids(1),
                          id,
                          terms,
                          {.foreground = request->foreground,
                           .last_attempt = terms.retries + 1,
                           .held = runs.front().held}});
    if (!request->foreground) batch.held[terms.priority].push_back({id, runs.front().after});
    if (--runs.front().jobs == 0) runs.pop_front();
  }
  for (JobId first = arrival.ids.first; const JobGroup& group : request->submission.groups) {
    if (group.terms.any()) announce({{first, {first.value + group.size - 1}}, group.terms});
    first.value += group.size;
  }
  // Or an update could come between, and lose what it has a job wait for.
  const auto own_turn = jobs_.begin_turn({arrival.ids});
  store_.reveal(arrival.ids);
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
        if (!batch.kernels.contains(id)) fail("its kernel is not part of the submission");
      }
      job.devices = identities_of(setup_.devices, job.devices);
      co_await look_up(job.after, batch);
      co_await look_up(job.after_any, batch);
      needs_of(job, origin, batch);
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

void Admission::announce(const Store::Sweep& sweep, bool has_new_max_failures) {
  jobs_.take_changes();
  const SweepTerms& terms = sweep.terms;
  const Tally tally = terms.max_failures > 0 ? jobs_.ledger().tally(sweep.jobs) : Tally{};
  jobs_.report(SweepChanged{sweep.jobs, terms.max_running, terms.max_failures,
                            !terms.on_end.command.empty(),
                            tally[JobState::failed] + tally[JobState::lost], has_new_max_failures});
}

CommandRequest Admission::request_of(const JobSpec& job, const SubmissionRecord& origin) const {
  return command_request(setup_.devices, jobs_.queue().placement().commands().limits().host, job,
                         origin, setup_.settings.kill_grace);
}

void Admission::look_up_peak(std::string_view name, std::uint64_t learns_as) {
  constexpr std::uint64_t kLatestGroups = 9;
  constexpr std::uint64_t kLatestJobs = 100;
  for (const Store::Group& group : store_.latest_successful_groups(name, kLatestGroups)) {
    if (const std::uint64_t peak = store_.highest_peak(group.jobs, kLatestJobs); peak > 0)
      jobs_.report(PeakFound{learns_as, peak});
  }
}

Needs Admission::needs_of(const JobSpec& job, const SubmissionRecord& origin, Batch& batch) {
  const auto* work = std::get_if<KernelWork>(&job.work);
  if (work == nullptr) {
    CommandRequest request = request_of(job, origin);
    if (request.learns_as != 0 && batch.names_with_peaks_looked_up.insert(request.learns_as).second)
      look_up_peak(base_name(job.name), request.learns_as);
    return request;
  }
  const std::vector<Device>& devices = setup_.devices;

  KernelSources sources;
  for (const std::string& id : work->kernels()) {
    if (!batch.kernels.contains(id))
      batch.kernels[id] = std::make_shared<KernelSource>(store_.kernel(id));
    sources[id] = batch.kernels[id];
  }
  DeviceSet able = kernel_devices(
      devices, allowed_devices(devices, job.devices, origin.visible_devices, job.model),
      KernelNeeds::of(sources, work->api));
  if (work->steps) check_team_fits(devices, able, {work->size_hint, 0, work->size_hint});
  if (!work->steps && !work->geometry.is_split())
    able = with_room_for_all(devices, able, work->size_hint, work->geometry.split);
  return KernelRequest{.devices = able, .bytes = work->size_hint, .timeout = job.timeout};
}

Sliced<> Admission::release(JobId job) {
  Batch batch;
  batch.held[0].push_back({job, awaited_by(store_.spec(job))});
  co_await release(batch);
}

Sliced<> Admission::release(Batch& batch) {
  const Dependencies& dependencies = jobs_.queue().dependencies();
  Verdicts verdicts;
  for (auto& priority : batch.held) {
    for (std::deque<Held>& line = priority.second; !line.empty(); line.pop_front()) {
      co_await jobs_.slices().step();
      const std::vector<Awaited>& after = line.front().after;
      // From the start again after each, since a pause may undo the others.
      while (jobs_.queue().work_of(line.front().job) != WorkId{}) {
        const auto unknown = std::ranges::find_if(after, [&](const Awaited& awaited) {
          return !awaited.name.empty() &&
                 dependencies.bearers_unknown_from(awaited.name) <= awaited.jobs.last;
        });
        if (unknown == after.end()) break;
        co_await lookup_.find_bearers(unknown->name, unknown->jobs.last);
      }
      jobs_.report(judge(std::move(line.front()), verdicts));
    }
  }
}

// The queue knows only unfinished jobs, so those that have failed already are looked up here.
Released Admission::judge(Held held, Verdicts& verdicts) {
  if (verdicts.slice != jobs_.slices().number()) verdicts = {jobs_.slices().number()};
  for (const Awaited& awaited : held.after) {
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
    // This job may be among them.
    verdicts.unharmed.clear();
    Released doomed = verdicts.doomed[awaited];
    doomed.job = held.job;
    return doomed;
  }
  return {held.job, std::move(held.after)};
}

void Admission::recover() {
  const auto to_its_end = [](auto work) {
    while (!work.advance()) continue;
    return work.take();
  };
  to_its_end(admit_stored(to_its_end(lookup_.jobs_in(kUnfinishedStates, {kAllJobs}))));
}

Sliced<> Admission::admit_stored(JobRanges jobs) {
  Batch batch;
  const std::uint64_t count = count_jobs(jobs);
  jobs_.reserve(count);
  WorkId work{jobs_.new_work_ids(count).value + count};
  // From the last, so that after a crash the same retry finds again what it has not done.
  for (const JobRange& range : std::views::reverse(jobs)) {
    for (JobId id = range.last; id >= range.first; --id.value) {
      co_await jobs_.slices().step(2);
      --work.value;
      // Another request may have got to it in a pause.
      if (jobs_.queue().work_of(id) != WorkId{}) continue;
      jobs_.take_changes();
      for (StoredJob& stored : jobs_.ledger().jobs({id, id}, 1)) {
        if (stored.status.state != JobState::succeeded)
          admit_stored(std::move(stored), work, batch);
      }
    }
  }
  JobId announced;
  for (const JobRange& range : jobs) {
    if (range.last <= announced) continue;
    for (const Store::Sweep& sweep : store_.sweeps_within(range)) {
      if (std::exchange(announced, sweep.jobs.last) != sweep.jobs.last) announce(sweep);
    }
  }
  co_await release(batch);
}

void Admission::admit_stored(StoredJob stored, WorkId work, Batch& batch) {
  Admitted event{.work = work, .job = stored.id, .status = std::move(stored.status)};
  const bool running = event.status.state == JobState::running;
  if (running)
    event.attempt = std::make_unique<AttemptRecord>(
        stored.attempt.value_or(AttemptRecord{.number = event.status.attempts}));
  try {
    const JobSpec spec = store_.spec(stored.id);
    const std::shared_ptr<const SubmissionRecord> origin = store_.submission_of(stored.id);
    // One that is running holds its devices even if it could not be given them again.
    const bool is_command = std::holds_alternative<CommandWork>(spec.work);
    event.terms = terms_of(
        spec, *origin,
        is_command ? Needs(holdings_of(spec, *origin, setup_.settings.kill_grace)) : Needs());
    event.terms.needs = needs_of(spec, *origin, batch);
    if (!running && (!event.status.foreground || is_finished(event.status.state)))
      batch.held[spec.priority].push_front({stored.id, awaited_by(spec)});
  } catch (const Error& error) {
    // It stays queued: a driver that is broken today may be mended tomorrow.
    event.unplaceable = error.what();
  }
  jobs_.report(std::move(event));
}

}  // namespace gpuherd
