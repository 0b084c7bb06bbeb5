#include "gpuherd/dispatcher/server/admission.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobfile/ordering.hpp"
#include "gpuherd/common/jobs/range_index.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/server/job_lookup.hpp"

namespace gpuherd {
namespace {

JobTerms terms_of(const JobSpec& job, const SubmissionRecord& origin, Needs needs) {
  return {std::move(needs), static_cast<ExecutorId>(job.work.index()), job.priority, job.retries,
          origin.depth};
}

JobRanges dependencies_of(const JobSpec& job) {
  JobRanges ranges;
  for (const Dependency& dependency : job.after) {
    if (const auto* range = std::get_if<JobRange>(&dependency)) ranges.push_back(*range);
  }
  return ranges;
}

// A library's user builds these by hand, so nothing that a job file's reader checks is assumed.
void check_shape(const Submission& submission, bool foreground) {
  const std::size_t count = submission.jobs.size();
  if (count == 0 || count > kMaxJobsPerFile)
    fail("a submission has 1 to {} jobs", with_commas(kMaxJobsPerFile));
  std::uint64_t covered = 0;
  for (const JobGroup& group : submission.groups)
    covered += group.size > 0 && group.size <= count ? group.size : count + 1;
  if (covered != count) fail("the groups of a submission must cover its jobs");
  for (const JobSpec& job : submission.jobs) {
    const auto* command = std::get_if<CommandWork>(&job.work);
    if (command != nullptr && command->arguments.empty()) fail("a command needs a program");
    if (foreground && (command == nullptr || count > 1))
      fail("only one command can run in the foreground");
    if (job.name.size() > kMaxNameBytes) fail("a name has at most {} bytes", kMaxNameBytes);
    check_timeout(job.timeout);
    if (job.retries > kMaxRetries) fail("a job has at most {} retries", kMaxRetries);
    for (const Dependency& dependency : job.after) {
      const auto* siblings = std::get_if<Siblings>(&dependency);
      if (siblings != nullptr && (siblings->first > siblings->last || siblings->last >= count)) {
        fail("a job waits for one that is not in its submission");
      }
    }
  }
  if (!Ordering(submission.jobs).cycle().empty()) fail("the jobs wait for each other in a cycle");
}

}  // namespace

JobRange Admission::submit(SubmissionRecord origin, Submission submission, bool foreground) {
  if (const auto known = store_.find_submission(origin.token)) return *known;
  check_shape(submission, foreground);
  std::vector<JobSpec>& jobs = submission.jobs;
  const JobRange ids{store_.next_id(), {store_.next_id().value + jobs.size() - 1}};

  Lookups lookups;
  for (const KernelSource& source : submission.kernels) lookups.kernels[source.id()] = source;
  for (JobSpec& job : jobs) {
    try {
      const auto* work = std::get_if<KernelWork>(&job.work);
      if (work != nullptr && work->kernel != kSquareRoot && !lookups.kernels.contains(work->kernel))
        fail("its kernel is not part of the submission");
      resolve_names(job, ids, lookups);
      needs_of(job, origin, lookups);
    } catch (const Error& error) {
      fail("job \"{}\": {}", job.name, error.what());
    }
  }

  store_.add(origin, submission, foreground);
  for (JobId id = ids.first; const JobSpec& job : jobs) {
    jobs_.report(Admitted{jobs_.new_work_id(),
                          id,
                          terms_of(job, origin, needs_of(job, origin, lookups)),
                          {.foreground = foreground, .last_attempt = job.retries + 1}});
    ++id;
  }
  for (JobId id = ids.first; !foreground && id <= ids.last; ++id)
    release(id, jobs[id.value - ids.first.value], lookups);
  skip_doomed(lookups);
  return ids;
}

// Devices become identities and dependencies become ids, which is how they are stored.
void Admission::resolve_names(JobSpec& job, JobRange siblings, Lookups& lookups) {
  job.devices = identities_of(devices_, job.devices);

  JobRanges after;
  for (const Dependency& dependency : job.after) {
    if (const auto* own = std::get_if<Siblings>(&dependency)) {
      after.push_back({{siblings.first.value + own->first}, {siblings.first.value + own->last}});
      continue;
    }
    const auto* range = std::get_if<JobRange>(&dependency);
    const std::string name = range != nullptr
                                 ? fmt::format("{}-{}", range->first.value, range->last.value)
                                 : std::get<std::string>(dependency);
    JobRanges& found = lookups.names[name];
    if (found.empty()) found = find_jobs(store_, name);
    after.insert(after.end(), found.begin(), found.end());
  }
  after = merge_ranges(std::move(after));
  job.after.assign(after.begin(), after.end());
}

Needs Admission::needs_of(const JobSpec& job, const SubmissionRecord& origin, Lookups& lookups) {
  const auto* work = std::get_if<KernelWork>(&job.work);
  if (work == nullptr) return command_request(devices_, job, origin);

  const KernelSource* source = nullptr;
  if (work->kernel != kSquareRoot) {
    if (!lookups.kernels.contains(work->kernel))
      lookups.kernels[work->kernel] = store_.kernel(work->kernel);
    source = &lookups.kernels[work->kernel];
  }
  const DeviceSet able =
      kernel_devices(devices_, allowed_devices(devices_, job.devices, origin.visible_devices),
                     KernelNeeds::of(source, work->api));
  return KernelRequest{.devices = able, .bytes = work->size_hint, .timeout = job.timeout};
}

void Admission::release(JobId job) {
  Lookups lookups;
  release(job, store_.spec(job), lookups);
  skip_doomed(lookups);
}

void Admission::release(JobId id, const JobSpec& job, Lookups& lookups) {
  Released release{id, dependencies_of(job)};
  for (const JobRange& range : release.after) {
    const auto [doom, is_new] = lookups.dooms.try_emplace(range);
    if (is_new) {
      const std::optional<JobId> failed = jobs_.ledger().first_unsuccessful(range);
      doom->second = failed ? why_skipped(*failed) : why_outcome_unknown(store_, range);
    }
    if (doom->second.empty()) continue;
    lookups.doomed.push_back({id, {}, doom->second});
    return;
  }
  jobs_.report(std::move(release));
}

// Only after the whole batch is released, so that the jobs that wait for these are skipped too.
void Admission::skip_doomed(Lookups& lookups) {
  for (Released& release : lookups.doomed) jobs_.report(std::move(release));
}

JobRanges Admission::retry(const JobRanges& jobs) {
  // The skipped jobs by the ranges that they wait for, so that a chain is followed in one pass.
  std::map<JobRange, std::vector<JobId>> followers;
  for (const JobId job : store_.jobs_in(JobState::skipped, kAllJobs)) {
    try {
      if (jobs_.ledger().job(job).status.foreground) continue;
      for (const JobRange& range : dependencies_of(store_.spec(job)))
        followers[range].push_back(job);
    } catch (const Error&) {
      continue;  // Its description is damaged, so what it waits for is not known.
    }
  }
  RangeIndex awaited;
  for (const auto& [range, skipped] : followers) awaited.insert(range);

  std::vector<JobId> open = store_.jobs_in(kUnsuccessfulStates, jobs);
  std::set<JobId> chosen(open.begin(), open.end());
  while (!open.empty()) {
    const JobId job = open.back();
    open.pop_back();
    for (const JobRange& range : awaited.take_those_with(job)) {
      std::ranges::copy_if(followers[range], std::back_inserter(open),
                           [&](JobId next) { return chosen.insert(next).second; });
    }
  }
  const std::vector<JobId> ids(chosen.begin(), chosen.end());
  admit(ids);
  return to_ranges(ids);
}

void Admission::admit(const std::vector<JobId>& jobs) {
  Lookups lookups;
  std::vector<JobId> releasable;
  for (const JobId id : jobs) {
    StoredJob stored = jobs_.ledger().job(id);
    Admitted event{.work = jobs_.new_work_id(), .job = id, .status = std::move(stored.status)};
    const bool running = event.status.state == JobState::running;
    if (running)
      event.attempt = std::make_unique<AttemptRecord>(
          stored.attempt.value_or(AttemptRecord{.number = event.status.attempts}));
    try {
      const JobSpec spec = store_.spec(id);
      const std::shared_ptr<const SubmissionRecord> origin = store_.submission_of(id);
      // One that is running holds its devices even if it could not be given them again.
      const auto* command = std::get_if<CommandWork>(&spec.work);
      event.terms =
          terms_of(spec, *origin,
                   command != nullptr
                       ? Needs(CommandRequest{.gpus = command->gpus, .memory = command->memory})
                       : Needs());
      event.terms.needs = needs_of(spec, *origin, lookups);
      if (!running && (!event.status.foreground || is_finished(event.status.state)))
        releasable.push_back(id);
    } catch (const Error& error) {
      // It stays queued: a driver that is broken today may be mended tomorrow.
      event.unplaceable = error.what();
    }
    jobs_.report(std::move(event));
  }
  jobs_.take_changes();
  for (const JobId id : releasable) release(id, store_.spec(id), lookups);
  skip_doomed(lookups);
}

}  // namespace gpuherd
