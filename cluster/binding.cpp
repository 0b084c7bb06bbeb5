#include "gpuherd/cluster/binding.hpp"

#include <future>
#include <set>

#include "gpuherd/cluster/launcher.hpp"
#include "gpuherd/common/devices/discovery.hpp"
#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/devices/visibility.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/places.hpp"
#include "gpuherd/model/settings.hpp"

namespace gpuherd {
namespace {

std::vector<Device> usable_devices(const Inventory& inventory, const BindOptions& options) {
  DeviceChoice choice = choose_devices(inventory, options.devices);
  if (choice.devices.empty()) fail("there is no device to bind to: {}", join(choice.notices, "; "));
  std::vector<Device> devices;
  for (const DeviceIndex device :
       first_choices(choice.devices, find_devices(choice.devices, {"all"}), Purpose::programs))
    devices.push_back(choice.devices[device]);
  return devices;
}

std::vector<Device> devices_of_this_machine(const BindOptions& options) {
  const Settings settings = load_settings(StateFolder::from_environment().settings());
  const auto find =
      options.describe_devices || !options.devices.empty() ? discover_devices : identify_devices;
  return usable_devices(find(Environment::current(), settings.probe_timeout), options);
}

std::vector<Device> devices_of(const Topology& topology, const BindOptions& options) {
  std::vector<DeviceView> views = topology.gpus();
  if (views.empty()) fail("that topology has no GPU");
  return usable_devices({merge_views(std::move(views))}, options);
}

// A rank that sees no more than its part of the node's GPUs has been given those by Slurm.
std::uint32_t gpus_of_rank(const LocalRank& local, std::size_t visible) {
  const bool are_its_own = local.size && visible * *local.size <= local.gpus_on_node;
  const auto all = static_cast<std::uint32_t>(visible);
  return are_its_own ? all : std::min(local.gpus, all);
}

// Each rank's first device at that rank's number, then the further ones. Empty where ranks share a
// device or have MIG instances, since a mask can name neither twice.
std::vector<const Device*> in_order_of_ranks(const std::vector<RankPlacement>& plan) {
  std::vector<const Device*> devices;
  std::set<std::string> seen;
  for (std::size_t place = 0; place < plan.front().devices.size(); ++place) {
    for (const RankPlacement& rank : plan) {
      const Device& device = rank.devices.at(place);
      if (device.is_mig_instance() || !seen.insert(device.id).second) return {};
      devices.push_back(&device);
    }
  }
  return devices;
}

}  // namespace

Binding bind_this_rank(const BindOptions& options) {
  Environment environment = Environment::current();
  const std::optional<LocalRank> local = find_local_rank(environment);
  if (!local)
    fail("no launcher has given this process a local rank; start it with mpirun, srun or torchrun");
  if (!local->size && options.policy == Policy::block) {
    fail("{} does not say how many ranks this node has, which the block policy needs",
         local->launcher);
  }
  // hwloc reads the machine while the drivers start.
  std::future<Topology> loading = std::async(std::launch::async, Topology::of_this_machine);
  const std::vector<Device> devices = devices_of_this_machine(options);
  const Topology topology = loading.get();

  const CpuAllocation allocation = find_cpu_allocation(environment);
  const RankLayout layout{local->size.value_or(local->rank + 1),
                          options.gpus.value_or(gpus_of_rank(*local, devices.size())),
                          options.policy, allocation.shared && local->size};
  const std::vector<RankPlacement> plan = plan_ranks(topology, devices, allocation.cpus, layout);
  RankPlacement placement = plan.at(local->rank);
  if (options.bind_cpus) topology.bind_this_process(placement.cpus);

  std::vector<const Device*> own;
  std::vector<std::string> ids;
  ids.reserve(placement.devices.size());
  for (const Device& device : placement.devices) ids.push_back(own.emplace_back(&device)->id);
  const std::vector<const Device*> of_all = local->programs_choose_by_rank && !options.only_own_gpus
                                                ? in_order_of_ranks(plan)
                                                : std::vector<const Device*>();
  if (options.hide_other_gpus) show_only(environment, of_all.empty() ? own : of_all, false);
  environment.set("GPUHERD_DEVICES", join(ids, ","));
  return {std::move(placement), std::move(environment)};
}

std::vector<RankPlacement> plan_binding(const BindOptions& options, std::uint32_t ranks,
                                        const std::optional<std::string>& topology_file) {
  const Topology topology =
      topology_file ? Topology::from_xml(*topology_file) : Topology::of_this_machine();
  return plan_ranks(
      topology, topology_file ? devices_of(topology, options) : devices_of_this_machine(options),
      topology.allowed_cpus(), {ranks, options.gpus.value_or(1), options.policy});
}

}  // namespace gpuherd
