#include "gpuherd/model/scheduling/job_requests.hpp"

#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

// The same for calls of one submitter that may share a warm process.
std::string process_terms(const CommandWork& work) {
  return encode(
      JobSpec{.work = CommandWork{.arguments = work.arguments,
                                  .variables = work.variables,
                                  .folder = work.folder,
                                  .gpus = work.gpus,
                                  .memory = work.memory,
                                  .call = PythonCall{work.call->source(), work.call->init},
                                  .host = work.host,
                                  .snapshot = work.snapshot,
                                  .mounts = work.mounts,
                                  .code = work.runs_snapshot() ? work.code : Boxed<Code>(),
                                  .image = work.image,
                                  .mps = work.mps}});
}

std::uint64_t reuse_key_of(const JobSpec& job, const SubmissionRecord& origin) {
  const auto& work = std::get<CommandWork>(job.work);
  if (!work.call) return 0;
  const SubmissionRecord submitter{.submitter = origin.submitter};
  const std::string& scope = job.group.empty() ? origin.token : job.group;
  return std::hash<std::string>()(
             process_terms(std::get<CommandWork>(with_pins(job, origin.pins).work)) +
             encode(submitter) + scope) |
         1U;
}

}  // namespace

std::uint64_t family_of(const JobSpec& job) {
  return std::hash<std::string_view>()(base_name(job.name)) | 1U;
}

Constraints constraints_of(const JobSpec& job, const VisibleDevices& visible) {
  return {.devices = job.devices, .visible = visible, .model = job.model};
}

ResourceRequest request_of_command(const JobSpec& job, const SubmissionRecord& origin,
                                   std::chrono::milliseconds usual_grace) {
  const auto& work = std::get<CommandWork>(job.work);
  ResourceRequest request{
      .devices = work.gpus, .reuse_key = reuse_key_of(job, origin), .family = family_of(job)};
  request.nodes = work.nodes;
  request.host[Resource::cores] = work.host.cpus;
  request.host[Resource::ram] = work.host.ram;
  if (work.preemptible) request.preemption = Preemption::by_priority;
  if (work.gives_way) request.preemption = Preemption::by_rank;
  if (work.gpus == 0) {
    request.depth = origin.depth;
  } else {
    request.where = std::make_shared<Constraints>(constraints_of(job, origin.visible_devices));
    request.learns_memory = work.has_auto_memory();
    request.uses_mps = work.mps;
    request.memory = work.memory;
  }
  if (job.timeout) {
    request.limit = *job.timeout + work.grace.value_or(usual_grace);
    if (work.call) request.limit += std::max(*job.timeout, kMaxStartUp);
  }
  return request;
}

}  // namespace gpuherd
