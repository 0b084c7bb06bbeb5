#include "gpuherd/hosts/guest_job.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/hosts.hpp"
#include "gpuherd/model/jobs/job_environment.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {

Submission as_guest(const JobDescription& job, const Start& order, const Slot& slot,
                    const NodeSpec& node, BatchIdentity identity) {
  Submission submission{.groups = {{job.group_name, 1}}};
  for (const auto& [id, source] : job.kernels) submission.kernels.push_back(*source);
  JobSpec& spec = submission.jobs.emplace_back(JobSpec{.name = job.spec.name,
                                                       .work = job.spec.work,
                                                       .priority = job.spec.priority,
                                                       .timeout = job.spec.timeout,
                                                       .hosts = {std::string(kLocalHost)}});
  auto* command = std::get_if<CommandWork>(&spec.work);
  const std::vector<DeviceIndex> devices =
      command != nullptr
          ? slot.devices
          : allowed_devices(node.devices, {.devices = job.spec.devices,
                                           .model = job.spec.model,
                                           .able_to_run = KernelNeeds::of(
                                               job.kernels, std::get<KernelWork>(spec.work).api)});
  for (const DeviceIndex device : devices) spec.devices.push_back(node.devices[device].identity());
  if (command == nullptr) return submission;
  command->log = with_job_id(command->log, job.id);
  command->nodes = 1;
  identity.follows_others = job.spec.has_dependencies();
  command->on_behalf_of = std::move(identity);
  // To its node each job is a submission, so a group says which may share a warm process.
  if (command->call)
    spec.group = fmt::format("calls {:x} {:x}", order.reuse_key,
                             std::bit_cast<std::uint64_t>(order.fresh_since));
  return submission;
}

Environment as_on_node(Environment submitters, const Environment& nodes) {
  const auto is_of_the_host = [](const std::string& entry) {
    return describes_session(entry.substr(0, entry.find('=')));
  };
  std::erase_if(submitters.entries, is_of_the_host);
  std::ranges::copy_if(nodes.entries, std::back_inserter(submitters.entries), is_of_the_host);
  return with_mask(std::move(submitters), visibility_mask(nodes));
}

Environment as_in_login(const Environment& submitters, Environment login) {
  for (const std::string& entry : with_mask(submitters, {}).entries) {
    const std::string name = entry.substr(0, entry.find('='));
    const bool is_of_login = describes_session(name) || describes_software(name) ||
                             is_among(name, {"USER", "LOGNAME"}) ||
                             login.get(name).value_or("").find('/') != std::string::npos;
    if (!is_of_login && name != entry) login.set(name, entry.substr(name.size() + 1));
  }
  return login;
}

}  // namespace gpuherd
