#include "gpuherd/dispatcher/server/terms_builder.hpp"

#include "gpuherd/agent/kernel/tiles/kernel_requests.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/jobs/path_uses.hpp"
#include "gpuherd/model/scheduling/job_requests.hpp"
#include "gpuherd/model/scheduling/matching.hpp"
#include "gpuherd/scheduler/explain.hpp"

namespace gpuherd {

namespace {

std::vector<std::string> hosts_named_by(const JobSpec& job) {
  return std::ranges::count(job.hosts, kAllHosts) > 0 ? std::vector<std::string>() : job.hosts;
}

// Its streams, its cards by name or its small work would gain nothing from another host.
bool stays_here(const JobSpec& job, const SubmissionRecord& origin) {
  const auto& work = std::get<CommandWork>(job.work);
  return work.on_behalf_of || (job.hosts.empty() && work.nodes == 1 &&
                               (origin.is_foreground || work.gpus == 0 || !job.devices.empty()));
}

void add_hosts(ResourceRequest& request, const JobSpec& job, const SubmissionRecord& origin,
               std::uint64_t needs) {
  Constraints where = request.where ? *request.where : Constraints{};
  if (stays_here(job, origin)) {
    where.hosts = {std::string(kLocalHost)};
  } else {
    where.hosts = hosts_named_by(job);
    where.needs = needs;
  }
  request.where = std::make_shared<Constraints>(std::move(where));
}

}  // namespace

// A host that lacks this for one job is spared the others.
std::uint64_t TermsBuilder::needs_of(const JobSpec& job) {
  constexpr std::size_t kMostKinds = 64;
  std::string text = job.has_dependencies() && job.hosts.empty() ? "after " : "";
  if (const auto* command = std::get_if<CommandWork>(&job.work))
    text += fmt::format("{} {} {} {}", command->folder,
                        command->shell.value_or(command->arguments.at(0)), command->runs_snapshot(),
                        command->container);
  for (const PathUse& use : path_uses_of(job)) text += parent_of(use.path);
  const std::uint64_t needs = std::hash<std::string>()(text) | 1U;
  if (needs_.size() == kMostKinds && jobs_.queue().unfinished_jobs() == 0 &&
      jobs_.slices().is_idle())
    needs_.clear();
  if (needs_.size() < kMostKinds) needs_.insert(needs);
  return needs_.contains(needs) ? needs : Constraints::kMixedNeeds;
}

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
  terms.runner = command->nodes > 1 ? kGangRunner : kProcessRunner;
  terms.judges_devices = !command->on_behalf_of && command->nodes == 1;
  if (!setup_.is_head) add_hosts(terms.request, job, origin, needs_of(job));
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
  check_hosts(job);
  const ResourceRequest request = terms_of(job, origin, cache).request;
  if (!request.task) matching_nodes(jobs_.scheduler(), request);
}

void TermsBuilder::check_hosts(const JobSpec& job) const {
  const auto* command = std::get_if<CommandWork>(&job.work);
  if (setup_.is_head && (!job.hosts.empty() || (command != nullptr && command->nodes > 1)))
    fail(R"(a job of `gpuherd cluster` has no "hosts" or "nodes")");
  if (job.hosts.empty()) return;
  std::vector<std::string> known{std::string(kLocalHost), std::string(kAllHosts)};
  for (const auto& [id, node] : jobs_.scheduler().nodes()) {
    if (id != kLocalNode) known.push_back(node.spec().name);
  }
  for (const std::string& host : job.hosts) {
    if (std::ranges::count(known, host) == 0)
      fail("there is no host \"{}\", unless `gpuherd hosts add` adds it{}", host,
           suggest(host, known));
  }
}

std::vector<std::string> TermsBuilder::stable_names(const std::vector<std::string>& devices,
                                                    const std::vector<std::string>& hosts) const {
  // Each node has its own device of such a name.
  const bool is_for_others =
      std::ranges::any_of(hosts, [](const std::string& host) { return host != kLocalHost; });
  return setup_.is_head || is_for_others ? devices : identities_of(setup_.devices, devices);
}

std::size_t TermsBuilder::count_devices(const JobSpec& command,
                                        const VisibleDevices& visible) const {
  const SubmissionRecord origin{.visible_devices = visible, .is_foreground = true};
  ResourceRequest request = request_of_command(command, origin, setup_.settings.kill_grace);
  add_hosts(request, command, origin, 0);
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

  if (!setup_.is_head && !job.shuns_local_host()) {
    try {
      return request_for_tiles(job, origin, where);
    } catch (const Error&) {
      if (jobs_.scheduler().nodes().size() == 1 ||
          job.hosts == std::vector{std::string(kLocalHost)})
        throw;
    }
  }
  where.shuns_local = true;
  where.hosts = hosts_named_by(job);
  where.needs = needs_of(job);
  // It is sure of one device, and its node's agent spreads it over all that are free.
  return {.where = std::make_shared<Constraints>(std::move(where)),
          .limit = job.timeout ? Seconds(*job.timeout) : Seconds::max()};
}

ResourceRequest TermsBuilder::request_for_tiles(const JobSpec& job, const SubmissionRecord& origin,
                                                const Constraints& where) {
  const auto& work = std::get<KernelWork>(job.work);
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
