#include "gpuherd/agent/process/keeper_orders.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/jobs/shell_call.hpp"

namespace gpuherd {

std::vector<std::string> ids_of(const Setup& setup, const std::vector<DeviceIndex>& devices) {
  std::vector<std::string> ids(devices.size());
  std::ranges::transform(devices, ids.begin(),
                         [&](DeviceIndex device) { return setup.devices[device].id; });
  return ids;
}

namespace {

Environment environment_for(const Setup& setup, const Start& order, const JobDescription& job) {
  const auto& work = std::get<CommandWork>(job.spec.work);
  Environment environment = job.origin->submitter.environment;
  environment.set("PWD", work.folder);
  environment.unset("GPUHERD_RESULT");
  if (!work.call) environment.set("GPUHERD_RESULT", setup.folder.result_file_of(job.id));
  // Many libraries count the machine's cores, and not those that they may use.
  if (work.host.cpus > 0) environment.set("OMP_NUM_THREADS", std::to_string(work.host.cpus));
  environment.set_all(work.variables);
  std::vector<const Device*> devices(order.slot.devices.size());
  std::ranges::transform(order.slot.devices, devices.begin(),
                         [&](DeviceIndex device) { return &setup.devices[device]; });
  show_only(environment, devices, setup.settings.device_uuids);
  environment.set("GPUHERD_DEVICES", join(ids_of(setup, order.slot.devices), ","));
  mark_as_job(environment, job.origin->submitter.environment, setup.folder);
  return environment;
}

}  // namespace

RunCommand keeper_order_for(const Setup& setup, Attempt attempt, const Start& order,
                            const JobDescription& job) {
  const auto& work = std::get<CommandWork>(job.spec.work);
  const Submitter& submitter = job.origin->submitter;
  const BatchIdentity identity = work.on_behalf_of.value_or(
      BatchIdentity{job.id, attempt.number, setup.folder.log_of(job.id)});
  RunCommand command{.attempt = attempt,
                     .log = work.log.empty() ? identity.log : with_job_id(work.log, identity.job),
                     .most_log_bytes = setup.settings.log_size,
                     .timeout = job.spec.timeout,
                     .kill_grace = work.grace.value_or(setup.settings.kill_grace),
                     .job_key = job_key(job.id, job.origin->token),
                     .devices = ids_of(setup, order.slot.devices),
                     .log_is_users = !work.log.empty(),
                     .result_file = setup.folder.result_file_of(job.id),
                     .checkpoint_timeout = setup.settings.checkpoint_timeout,
                     .flushes_log = !work.log.empty() && setup.settings.fsync};
  // A node's state folder goes with its batch.
  if (work.on_behalf_of)
    command.kept_result_file = fmt::format("{}.{}.result", identity.log, identity.job.value);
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
  name_attempt(command.environment, command.job_key, identity.job, identity.attempt);
  return command;
}

}  // namespace gpuherd
