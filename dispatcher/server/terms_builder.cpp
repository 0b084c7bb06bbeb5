#include "gpuherd/dispatcher/server/terms_builder.hpp"

#include "gpuherd/agent/kernel/tiles/kernel_requests.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/scheduling/job_requests.hpp"
#include "gpuherd/model/scheduling/matching.hpp"
#include "gpuherd/scheduler/explain.hpp"

namespace gpuherd {

JobTerms TermsBuilder::terms_of(const JobSpec& job, const SubmissionRecord& origin, Cache& cache) {
  JobTerms terms{.runner = kKernelRunner,
                 .priority = job.priority,
                 .retries = job.retries,
                 .depth = origin.depth,
                 .has_on_end = !job.on_end.command.empty(),
                 .paths = shared_path_uses(job)};
  const auto* command = std::get_if<CommandWork>(&job.work);
  if (command == nullptr) {
    terms.request = request_of_kernel(job, origin, cache);
    terms.judges_devices = false;
    return terms;
  }
  terms.request = request_of_command(job, origin, setup_.settings.kill_grace);
  terms.runner = kProcessRunner;
  terms.judges_devices = !command->on_behalf_of;
  if (setup_.is_head) {
    // Only the job's own node sees what it takes, and can move it.
    terms.request.learns_memory = false;
    terms.request.preemption = Preemption::never;
  }
  if (terms.request.learns_memory && cache.families_with_peaks.insert(terms.request.family).second)
    look_up_peak(job);
  return terms;
}

void TermsBuilder::check(const JobSpec& job, const SubmissionRecord& origin, Cache& cache) {
  const ResourceRequest request = terms_of(job, origin, cache).request;
  if (!request.task) matching_nodes(jobs_.scheduler(), request);
}

std::vector<std::string> TermsBuilder::stable_names(const std::vector<std::string>& devices) const {
  // Each node has its own device of such a name.
  return setup_.is_head ? devices : identities_of(setup_.devices, devices);
}

std::size_t TermsBuilder::count_devices(const JobSpec& command,
                                        const VisibleDevices& visible) const {
  const ResourceRequest request =
      request_of_command(command, {.visible_devices = visible}, setup_.settings.kill_grace);
  return matching_nodes(jobs_.scheduler(), request).begin()->second.devices.size();
}

void TermsBuilder::look_up_peak(const JobSpec& job) {
  constexpr std::uint64_t kLatestGroups = 9;
  constexpr std::uint64_t kLatestJobs = 100;
  for (const JobGroupRow& group :
       store_.groups().latest_successful(base_name(job.name), kLatestGroups)) {
    if (const std::uint64_t peak = store_.jobs().highest_peak(group.jobs, kLatestJobs); peak > 0)
      jobs_.scheduler().claims().learn(family_of(job), peak);
  }
}

ResourceRequest TermsBuilder::request_of_kernel(const JobSpec& job, const SubmissionRecord& origin,
                                                Cache& cache) {
  const auto& work = std::get<KernelWork>(job.work);
  KernelSources sources;
  for (const std::string& id : work.kernels()) {
    if (!cache.kernels.contains(id))
      cache.kernels[id] = std::make_shared<KernelSource>(store_.kernel(id));
    sources[id] = cache.kernels[id];
  }
  Constraints where = constraints_of(job, origin.visible_devices);
  where.able_to_run = KernelNeeds::of(sources, work.api);

  // It is sure of one device, and its node's agent spreads it over all that are free.
  if (setup_.is_head)
    return {.where = std::make_shared<Constraints>(std::move(where)),
            .limit = job.timeout ? Seconds(*job.timeout) : Seconds::max()};

  const std::vector<Device>& devices = setup_.devices;
  DeviceSet able = kernel_devices(devices, where);
  if (work.steps) check_team_fits(devices, able, {work.size_hint, 0, work.size_hint});
  if (!work.steps && !work.geometry.is_split())
    able = with_room_for_all(devices, able, work.size_hint, work.geometry.split);
  const QueuedJob* caller =
      jobs_.queue().jobs().find(enclosing_job(origin.submitter.environment, setup_.folder));
  return tiles_.request_for({.devices = able,
                             .bytes = work.size_hint,
                             .timeout = job.timeout,
                             .caller = caller != nullptr ? caller->work : WorkId{}});
}

}  // namespace gpuherd
