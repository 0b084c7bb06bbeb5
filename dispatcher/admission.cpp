#include "gpuherd/dispatcher/admission.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/jobfile/ordering.hpp"
#include "gpuherd/common/jobs/job_environment.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/job_lookup.hpp"

namespace gpuherd {
namespace {

// How long a foreground job waits for its client to come back.
constexpr Seconds kAttachPatience{30};

JobRanges dependencies_of(const JobSpec& job) {
  JobRanges ranges;
  for (const Dependency& dependency : job.after) {
    if (const auto* range = std::get_if<JobRange>(&dependency)) ranges.push_back(*range);
  }
  return ranges;
}

// A library's user builds these by hand, so nothing that a job file's reader checks is assumed.
void check_shape(const Submit& request) {
  const Submission& submission = request.submission;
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
    if (request.foreground && (command == nullptr || count > 1))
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

JobRange Admission::submit(Submit request, const VisibleDevices& visible) {
  if (const auto known = core_.store.find_submission(request.token)) return *known;
  check_shape(request);
  std::vector<JobSpec>& jobs = request.submission.jobs;
  const JobRange ids{core_.store.next_id(), {core_.store.next_id().value + jobs.size() - 1}};

  const std::uint32_t depth = nesting_depth(request.submitter.environment, core_.site.folder);
  const SubmissionRecord origin{request.token, std::move(request.submitter), visible, depth};
  Lookups lookups;
  for (const KernelSource& source : request.submission.kernels)
    lookups.kernels[source.id()] = source;
  for (JobSpec& job : jobs) {
    try {
      const auto* work = std::get_if<KernelWork>(&job.work);
      if (work != nullptr && work->kernel != kSquareRoot &&
          !lookups.kernels.contains(work->kernel)) {
        fail("its kernel is not part of the submission");
      }
      resolve_names(job, ids, lookups);
      request_for(job, origin, lookups);
    } catch (const Error& error) {
      fail("job \"{}\": {}", job.name, core_.site.explain(error));
    }
  }

  core_.store.add(origin, request.submission, request.foreground);
  JobId id = ids.first;
  for (const JobSpec& job : jobs) {
    core_.scheduler.add(id, request_for(job, origin, lookups));
    ++id;
  }
  if (request.foreground) {
    cancel_unattached({ids.first});
    return ids;
  }
  id = ids.first;
  for (const JobSpec& job : jobs) {
    release(id, job, lookups);
    ++id;
  }
  skip_doomed(lookups);
  return ids;
}

// Devices become identities and dependencies become ids, which is how they are stored.
void Admission::resolve_names(JobSpec& job, JobRange siblings, Lookups& lookups) {
  job.devices = identities_of(core_.site.devices, job.devices);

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
    if (found.empty()) found = find_jobs(core_.store, name);
    after.insert(after.end(), found.begin(), found.end());
  }
  after = merge_ranges(std::move(after));
  job.after.assign(after.begin(), after.end());
}

JobRequest Admission::request_for(const JobSpec& job, const SubmissionRecord& origin,
                                  Lookups& lookups) {
  const std::vector<Device>& devices = core_.site.devices;
  const auto* work = std::get_if<KernelWork>(&job.work);
  if (work == nullptr)
    return {command_request(devices, job, origin), job.priority, 0, job.retries + 1, origin.depth};

  const KernelSource* source = nullptr;
  if (work->kernel != kSquareRoot) {
    if (!lookups.kernels.contains(work->kernel))
      lookups.kernels[work->kernel] = core_.store.kernel(work->kernel);
    source = &lookups.kernels[work->kernel];
  }
  const DeviceSet able =
      kernel_devices(devices, allowed_devices(devices, job.devices, origin.visible_devices),
                     KernelNeeds::of(source, work->api));
  return {KernelRequest{.devices = able, .bytes = work->size_hint}, job.priority, 0,
          job.retries + 1, origin.depth};
}

void Admission::release(JobId job) {
  if (unattached_.erase(job) == 0 || !core_.scheduler.contains(job)) return;
  Lookups lookups;
  release(job, core_.store.spec(job), lookups);
  skip_doomed(lookups);
}

// Only after the whole batch is released, so that the jobs that wait for these are skipped too.
void Admission::skip_doomed(const Lookups& lookups) {
  for (const auto& [job, failed] : lookups.doomed) core_.scheduler.skip(job, failed);
}

void Admission::release(JobId id, const JobSpec& job, Lookups& lookups) {
  const JobRanges after = dependencies_of(job);
  for (const JobRange& range : after) {
    const auto [failure, is_new] = lookups.failures.try_emplace(range);
    for (const JobState state : kUnsuccessfulStates) {
      if (!is_new || failure->second) break;
      for (const JobId failed : core_.store.jobs_in(state, range, 1)) failure->second = failed;
    }
    if (const std::optional<JobId> failed = failure->second) {
      lookups.doomed.emplace_back(id, *failed);
      return;
    }
  }
  core_.scheduler.release(id, after);
}

JobRanges Admission::retry(const JobRanges& jobs) {
  const std::vector<JobId> named = core_.store.jobs_in(kUnsuccessfulStates, jobs);
  std::set<JobId> chosen(named.begin(), named.end());
  // A job whose description is damaged is queued like any other, and says so then.
  const auto spec_of = [&](JobId job) {
    try {
      return core_.store.spec(job);
    } catch (const Error&) {
      return JobSpec{};
    }
  };
  std::map<JobId, JobRanges> skipped;
  for (const JobId job : core_.store.jobs_in(JobState::skipped, kAllJobs)) {
    if (chosen.contains(job) || core_.ledger.record(job).foreground) continue;
    skipped[job] = dependencies_of(spec_of(job));
  }
  const auto revive_if_due = [&](const auto& entry) {
    return std::ranges::any_of(entry.second, [&](const JobRange& range) {
      const auto next = chosen.lower_bound(range.first);
      return next != chosen.end() && range.contains(*next) && chosen.insert(entry.first).second;
    });
  };
  while (std::erase_if(skipped, revive_if_due) > 0) continue;

  const std::vector<JobId> ids(chosen.begin(), chosen.end());
  for (const JobId job : ids) {
    JobRecord& record = core_.ledger.set_state(job, JobState::queued);
    record.last_attempt = record.report.attempts + spec_of(job).retries + 1;
    record.foreground = false;
    record.report.reason.clear();
    record.report.finished_at = 0;
  }
  core_.ledger.commit();
  readmit(ids);
  return to_ranges(ids);
}

void Admission::readmit(const std::vector<JobId>& jobs) {
  Lookups lookups;
  std::vector<JobId> releasable;
  std::vector<JobId> foreground;
  for (const JobId id : jobs) {
    const JobRecord record = core_.ledger.record(id);
    JobRequest request;
    try {
      request = request_for(core_.store.spec(id), *core_.store.submission_of(id), lookups);
      (record.foreground ? foreground : releasable).push_back(id);
    } catch (const Error& error) {
      // It stays queued: a driver that is broken today may be mended tomorrow.
      stranded_[id] = error.what();
    }
    request.attempts = record.report.attempts;
    request.last_attempt = record.last_attempt;
    core_.scheduler.add(id, std::move(request));
  }
  for (const JobId id : releasable) release(id, core_.store.spec(id), lookups);
  skip_doomed(lookups);
  if (!foreground.empty()) cancel_unattached(foreground);
}

void Admission::recover() {
  std::vector<JobId> queued = core_.store.jobs_in(JobState::queued, kAllJobs);
  std::vector<Tenant> commands;
  bool rebooted = false;
  for (const JobId id : core_.store.jobs_in(JobState::running, kAllJobs)) {
    const JobRecord record = core_.ledger.record(id);
    try {
      const JobSpec spec = core_.store.spec(id);
      if (std::holds_alternative<CommandWork>(spec.work)) {
        commands.push_back(adopt(record, spec));
        rebooted = rebooted || record.boot != core_.site.boot;
      } else if (files_.recover(record, spec)) {
        core_.ledger.set_state(id, JobState::succeeded).report.finished_at = microseconds_now();
      } else {
        // The interruption costs it none of its retries.
        ++core_.ledger.set_state(id, JobState::queued).last_attempt;
        queued.push_back(id);
      }
    } catch (const Error& error) {
      core_.ledger.set_state(id, JobState::lost).report.reason = error.what();
    }
  }
  core_.ledger.commit();
  std::ranges::sort(queued);
  // Those that wait for a command must do so before its outcome comes in.
  readmit(queued);
  commands_.take_over(std::move(commands), rebooted);
}

Tenant Admission::adopt(const JobRecord& record, const JobSpec& spec) {
  const JobId id = record.report.id;
  const auto& work = std::get<CommandWork>(spec.work);
  CommandRequest request{.gpus = work.gpus, .memory = work.memory};
  std::uint32_t depth = 0;
  try {
    const std::shared_ptr<const SubmissionRecord> origin = core_.store.submission_of(id);
    depth = origin->depth;
    request = command_request(core_.site.devices, spec, *origin);
  } catch (const Error& error) {
    stranded_[id] = error.what();
  }
  Tenant tenant{{id, record.report.attempts}, 0, {}, work.memory};
  for (DeviceIndex device = 0; device < core_.site.devices.size(); ++device) {
    if (std::ranges::count(record.report.devices, core_.site.devices[device].id) > 0)
      tenant.devices.push_back(device);
  }
  core_.scheduler.add(
      id, {std::move(request), spec.priority, record.report.attempts, record.last_attempt, depth});
  core_.scheduler.adopt(id, tenant.devices);
  return tenant;
}

void Admission::cancel_unattached(const std::vector<JobId>& jobs) {
  unattached_.insert(jobs.begin(), jobs.end());
  attach_timer_.set(kAttachPatience, [this] {
    for (const JobId job : std::exchange(unattached_, {}))
      core_.scheduler.cancel(job, EventLoop::now());
  });
}

std::string Admission::why_stranded(JobId job) const {
  const auto why = stranded_.find(job);
  if (why == stranded_.end()) return "";
  return why->second + "; once that is mended, `gpuherd stop` has the next command look again";
}

}  // namespace gpuherd
