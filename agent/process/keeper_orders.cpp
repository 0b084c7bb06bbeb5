#include "gpuherd/agent/process/keeper_orders.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/agent/mps/control.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/jobs/result_lines.hpp"
#include "gpuherd/model/jobs/shell_call.hpp"
#include "gpuherd/model/protocols/mps_protocol.hpp"

namespace gpuherd {

std::vector<std::string> ids_of(const Setup& setup, const std::vector<DeviceIndex>& devices) {
  std::vector<std::string> ids(devices.size());
  std::ranges::transform(devices, ids.begin(),
                         [&](DeviceIndex device) { return setup.devices[device].id; });
  return ids;
}

namespace {

// By themselves, JAX and TensorFlow take most of a card at once.
Environment variables_for_sharing(const CommandWork& work, const Environment& present) {
  Environment variables;
  if (work.gpus == 0 || (!work.memory && !work.has_auto_memory())) return variables;
  const auto is_set = [&](const char* name) {
    return present.get(name) || work.variables.get(name);
  };
  if (!is_set("XLA_PYTHON_CLIENT_PREALLOCATE") && !is_set("XLA_PYTHON_CLIENT_MEM_FRACTION") &&
      !is_set("XLA_CLIENT_MEM_FRACTION"))
    variables.set("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
  if (!is_set("TF_FORCE_GPU_ALLOW_GROWTH")) variables.set("TF_FORCE_GPU_ALLOW_GROWTH", "true");
  return variables;
}

// A job that a client of MPS has submitted has a card and a claim of its own.
void drop_submitters_mps(Environment& environment) {
  if (environment.get(kMpsPipeVariable).value_or("").starts_with(kOwnPipeFolders))
    environment.unset(kMpsPipeVariable);
  if (environment.get(kMpsCapVariable)) environment.unset(kMpsLimitVariable);
  environment.unset(kMpsCapVariable);
  environment.unset(kWardenVariable);
}

Environment environment_for(const Setup& setup, const Start& order, const JobDescription& job) {
  const auto& work = std::get<CommandWork>(job.spec.work);
  Environment environment = job.origin->submitter.environment;
  environment.set("PWD", work.folder);
  drop_submitters_mps(environment);
  environment.set_all(variables_for_sharing(work, environment));

  // Many libraries count the machine's cores, and not those that they may use.
  if (work.host.cpus > 0) environment.set("OMP_NUM_THREADS", std::to_string(work.host.cpus));
  environment.set_all(work.variables);
  std::vector<const Device*> devices(order.slot.devices.size());
  std::ranges::transform(order.slot.devices, devices.begin(),
                         [&](DeviceIndex device) { return &setup.devices[device]; });
  // An MPS server numbers the cards that it sees anew.
  show_only(environment, devices, setup.settings.device_uuids || order.uses_mps);
  environment.set("GPUHERD_DEVICES", join(ids_of(setup, order.slot.devices), ","));
  mark_as_job(environment, job.origin->submitter.environment, setup.folder);
  return environment;
}

ContainerOrder container_for(const Setup& setup, const Start& order, const JobDescription& job) {
  const auto& work = std::get<CommandWork>(job.spec.work);
  if (!work.image) fail("its image was not pulled; `gpuherd retry --container` does that");
  ContainerOrder container{.image = *work.image,
                           .queue = digest(setup.folder.path()).substr(0, 10),
                           .own_variables = work.variables,
                           .mounts = work.mounts,
                           .has_own_cpus = !order.slot.cpus.empty()};
  container.own_variables.set_all(variables_for_sharing(work, {}));
  if (work.code) container.mounts.push_back(work.code->root);
  for (const std::string& entry : job.origin->submitter.environment.entries) {
    for (const char* start : {"PATH=", "HOME=", "XDG_", "DOCKER_", "CONTAINER"}) {
      if (entry.starts_with(start)) container.engine_variables.entries.push_back(entry);
    }
  }
  for (const DeviceIndex index : order.slot.devices) {
    const Device& device = setup.devices[index];
    if (device.is_cpu()) continue;
    if (device.view().vendor == Vendor::nvidia) container.nvidia_cards.push_back(device.identity());
    container.has_amd_cards |= device.view().vendor == Vendor::amd;
    container.has_intel_cards |= device.view().vendor == Vendor::intel;
  }
  return container;
}

}  // namespace

RunCommand keeper_order_for(const Setup& setup, Attempt attempt, const Start& order,
                            const JobDescription& job) {
  const auto& work = std::get<CommandWork>(job.spec.work);
  const Submitter& submitter = job.origin->submitter;
  const BatchIdentity identity =
      std::optional<BatchIdentity>(work.on_behalf_of)
          .value_or(BatchIdentity{job.id, attempt.number, setup.folder.log_of(job.id),
                                  setup.code_store(), setup.folder.result_file_of(job.id),
                                  job.spec.has_dependencies()});
  RunCommand command{.attempt = attempt,
                     .log = work.log.empty() ? identity.log : with_job_id(work.log, identity.job),
                     .most_log_bytes = setup.settings.log_size,
                     .timeout = job.spec.timeout,
                     .kill_grace = work.grace.value_or(setup.settings.kill_grace),
                     .job_key = job_key(job.id, job.origin->token),
                     .devices = ids_of(setup, order.slot.devices),
                     .log_is_users = !work.log.empty(),
                     .result_file = identity.result_file,
                     .checkpoint_timeout = setup.settings.checkpoint_timeout,
                     .flushes_log = !work.log.empty() && setup.settings.fsync,
                     .shown_id = identity.job,
                     .needs_master_port = work.gpus > 1 && !work.variables.get("MASTER_PORT")};
  // A batch stamps its jobs' files on rank 0.
  if (work.on_behalf_of ? identity.stamps_files : !work.gives_way)
    command.named = files_named_by(job.spec);
  if (work.runs_snapshot()) {
    if (!work.code) fail("it has no snapshot; `gpuherd retry --snapshot` takes one");
    command.snapshot = {*work.code, setup.folder.copies(), identity.follows_others,
                        identity.way_back};
  }
  command.code_store = identity.code_store;
  command.meeting = identity.meeting;
  command.shares_watched_card =
      order.slot.memory && !work.gives_way && !order.slot.devices.empty() &&
      setup.devices[order.slot.devices[0]].view().vendor == Vendor::nvidia;
  if (!work.container.empty()) command.container = container_for(setup, order, job);
  const bool is_warm = order.reused != AllocationId{};
  if (work.call)
    command.call = {work.call->name(), work.call->kwargs, is_warm,
                    !work.on_behalf_of && work.log.empty()};
  if (!is_warm) {
    ShellCall call = work.call ? ShellCall{{work.arguments[0], helper_program("gpuherd-call"),
                                            work.call->source(), work.call->init}}
                               : call_for(work);
    command.arguments = std::move(call.arguments);
    command.awaits_leftovers = call.awaits_leftovers;
    command.environment = environment_for(setup, order, job);
    command.environment.set_all(call.variables);
    command.folder = work.folder;
    command.umask = submitter.umask;
    command.limits = submitter.limits.value_or(setup.inherited_limits);
    if (!order.slot.cpus.empty()) command.limits.cpus = order.slot.cpus;
  }
  command.environment.set("GPUHERD_RESULT", command.result_file);
  // This queue may run another's job again by itself, as after a neighbour's fault.
  const bool is_guest = work.on_behalf_of && identity.meeting.empty();
  name_attempt(command.environment, command.job_key, identity.job,
               identity.attempt + (is_guest ? attempt.number - 1 : 0));
  return command;
}

}  // namespace gpuherd
