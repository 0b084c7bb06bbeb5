#include "gpuherd/cluster/node_demand.hpp"

#include <algorithm>

#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/model/jobs/kernel_needs.hpp"

namespace gpuherd {
namespace {

constexpr std::uint32_t kWhole = NodeDemand::kWhole;
// As many share a device at most as a dispatcher allows by default.
constexpr std::uint32_t kLeastShare = kWhole / 16;
// A larger kernel job is split over all of a node's devices.
constexpr std::uint64_t kSmallKernelBytes = 16 * kMiB;

std::uint32_t command_weight(const CommandWork& command, std::vector<const Device*> devices) {
  if (command.gpus == 0) return kWhole;
  std::erase_if(devices, [&](const Device* device) {
    return device->view().memory_bytes < command.memory.value_or(0) ||
           (command.gpus > 1 && device->is_mig_instance());
  });
  if (devices.size() < command.gpus) return 0;
  if (!command.memory) return command.gpus * kWhole;
  const std::uint64_t per_device = devices.front()->view().memory_bytes / *command.memory;
  return command.gpus * std::max(kLeastShare, static_cast<std::uint32_t>(kWhole / per_device));
}

// A job that books cores or RAM takes at least that part of its node.
std::uint32_t with_host_needs(std::uint32_t weight, const CommandWork& command,
                              const NodeOffer& node) {
  const HostNeeds& needs = command.host;
  if (weight == 0 || needs.cpus > node.cpus || needs.ram > node.ram) return 0;
  const std::uint64_t capacity = kWhole * (command.gpus == 0 ? node.cpus : node.devices.size());
  const std::uint64_t for_ram = needs.ram == 0 ? 0 : capacity / (node.ram / needs.ram);
  return static_cast<std::uint32_t>(
      std::max({std::uint64_t{weight}, capacity * needs.cpus / node.cpus, for_ram}));
}

std::uint32_t kernel_weight(const KernelWork& work, const KernelSources& sources,
                            const std::vector<const Device*>& devices) {
  const KernelNeeds needs = KernelNeeds::of(sources, work.api);
  const auto able = static_cast<std::uint32_t>(std::ranges::count_if(
      devices, [&](const Device* device) { return needs.view_on(*device) != nullptr; }));
  return kWhole * (work.steps || (work.size_hint > kSmallKernelBytes && work.geometry.is_split())
                       ? able
                       : std::min(able, 1U));
}

}  // namespace

std::vector<const Device*> devices_for(const NodeOffer& node, const JobSpec& job) {
  const auto is_of_other_model = [&](const Device* device) {
    return !job.model.empty() && !is_of_model(*device, job.model);
  };
  std::vector<const Device*> found;
  if (job.devices.empty()) {
    const Purpose purpose =
        std::holds_alternative<CommandWork>(job.work) ? Purpose::programs : Purpose::kernels;
    std::vector<DeviceIndex> candidates = find_devices(node.devices, {"all"});
    std::erase_if(candidates,
                  [&](DeviceIndex index) { return is_of_other_model(&node.devices[index]); });
    for (const DeviceIndex index : first_choices(node.devices, candidates, purpose))
      found.push_back(&node.devices[index]);
  }
  for (const std::string& name : job.devices) {
    try {
      for (const DeviceIndex index : find_devices(node.devices, {name})) {
        if (std::ranges::count(found, &node.devices[index]) == 0)
          found.push_back(&node.devices[index]);
      }
    } catch (const Error&) {
      continue;  // It may be another node's.
    }
  }
  std::erase_if(found, is_of_other_model);
  return found;
}

NodeDemand demand_of(const JobSpec& job, const KernelSources& kernels,
                     const std::vector<NodeOffer>& nodes) {
  const auto* command = std::get_if<CommandWork>(&job.work);
  NodeDemand demand{command != nullptr && command->gpus == 0};
  for (const NodeOffer& node : nodes) {
    const std::vector<const Device*> devices = devices_for(node, job);
    demand.weights.push_back(
        command != nullptr ? with_host_needs(command_weight(*command, devices), *command, node)
                           : kernel_weight(std::get<KernelWork>(job.work), kernels, devices));
  }
  if (std::ranges::max(demand.weights) == 0)
    fail("job \"{}\": no node has the devices{} that it needs", job.name,
         command != nullptr && command->host.any() ? ", cores and RAM" : "");
  return demand;
}

}  // namespace gpuherd
