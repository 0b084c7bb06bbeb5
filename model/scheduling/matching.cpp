#include "gpuherd/model/scheduling/matching.hpp"

#include <set>

#include "gpuherd/common/devices/selection.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/hosts.hpp"

namespace gpuherd {
namespace {

bool is_open_choice(const std::vector<std::string>& wanted) {
  return wanted.empty() || wanted.front() == "all";
}

std::vector<DeviceIndex> named_devices(const std::vector<Device>& devices,
                                       const std::vector<std::string>& names) {
  std::vector<DeviceIndex> named;
  for (const std::string& name : is_open_choice(names) ? std::vector<std::string>{"all"} : names) {
    try {
      for (const DeviceIndex device : find_devices(devices, {name})) {
        if (std::ranges::count(named, device) == 0) named.push_back(device);
      }
    } catch (const Error&) {
      continue;  // It has gone, or is another node's.
    }
  }
  if (named.empty()) fail("its device {} is gone", join(names, ", "));
  return named;
}

void keep_model(const std::vector<Device>& devices, const std::string& model,
                std::vector<DeviceIndex>& allowed) {
  std::set<std::string> models;
  for (const DeviceIndex device : allowed) models.insert(devices[device].view().name);
  std::erase_if(allowed, [&](DeviceIndex device) { return !is_of_model(devices[device], model); });
  if (allowed.empty())
    fail("none of the devices that it may use has \"{}\" in its name; they are: {}", model,
         join({models.begin(), models.end()}, ", "));
}

[[noreturn]] void refuse_kernel(const std::vector<Device>& devices,
                                const std::vector<DeviceIndex>& allowed, const KernelNeeds& needs) {
  if (!needs.cuda && !needs.opencl)
    fail("its kernel has no source for the back end that it asks for");
  for (const DeviceIndex device : needs.cuda ? allowed : std::vector<DeviceIndex>()) {
    for (const DeviceView& view : devices[device].views) {
      if (view.api != Api::cuda || view.runs_kernels()) continue;
      fail(
          "none of the devices that it may use can run CUDA kernels: {} {}. Use OpenCL, or build "
          "gpuherd with a CUDA Toolkit that suits the machine",
          devices[device].id, view.why_no_kernels);
    }
  }
  const char* only = needs.cuda ? "CUDA " : "OpenCL ";
  fail("none of the devices that it may use can run {}kernels{}",
       needs.cuda && needs.opencl ? "" : only,
       needs.computes_in == Dtype::float64 ? " on float64" : "");
}

void keep_able(const std::vector<Device>& devices, const KernelNeeds& needs,
               std::vector<DeviceIndex>& allowed) {
  const auto is_unable = [&](DeviceIndex device) {
    return needs.view_on(devices[device]) == nullptr;
  };
  const auto is_inexact = [&](DeviceIndex device) { return !needs.is_exact_on(devices[device]); };
  if (std::ranges::all_of(allowed, is_unable)) refuse_kernel(devices, allowed, needs);
  std::erase_if(allowed, is_unable);
  if (!std::ranges::all_of(allowed, is_inexact)) std::erase_if(allowed, is_inexact);
}

}  // namespace

std::vector<std::string> identities_of(const std::vector<Device>& devices,
                                       const std::vector<std::string>& names) {
  std::vector<std::string> identities;
  for (const DeviceIndex device : find_devices(devices, names))
    identities.push_back(devices[device].identity());
  if (std::ranges::any_of(names, [](const std::string& name) { return to_lower(name) == "all"; }))
    return {"all"};
  return identities;
}

std::vector<DeviceIndex> devices_with_ids(const std::vector<Device>& devices,
                                          const std::vector<std::string>& ids) {
  std::vector<DeviceIndex> found;
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    if (std::ranges::count(ids, devices[device].id) > 0) found.push_back(device);
  }
  return found;
}

std::vector<DeviceIndex> allowed_devices(const std::vector<Device>& devices,
                                         const Constraints& where) {
  if (devices.empty()) fail("the dispatcher has no devices");
  std::vector<DeviceIndex> allowed = named_devices(devices, where.devices);
  std::erase_if(allowed, [&](DeviceIndex device) {
    return where.visible && std::ranges::count(*where.visible, devices[device].identity()) == 0;
  });
  if (allowed.empty()) {
    fail(
        "the visibility mask that it was submitted under (such as CUDA_VISIBLE_DEVICES) leaves "
        "none of {}",
        is_open_choice(where.devices) ? "the dispatcher's devices" : "the devices that it names");
  }
  if (!where.model.empty()) keep_model(devices, where.model, allowed);
  if (where.devices.empty())
    allowed = first_choices(devices, std::move(allowed),
                            where.able_to_run ? Purpose::kernels : Purpose::programs);
  if (where.able_to_run) keep_able(devices, *where.able_to_run, allowed);
  return allowed;
}

bool is_for_host(const ResourceRequest& request, NodeId node, const NodeSpec& spec) {
  if (!request.where) return true;
  const Constraints& where = *request.where;
  if (where.pin) return where.pin->node == node;
  const auto names = [&](std::string_view name) {
    return std::ranges::count(where.hosts, name) > 0;
  };
  if (node == kLocalNode) return !where.shuns_local && (where.hosts.empty() || names(kLocalHost));
  return where.hosts.empty() || names(spec.name) || names(spec.pool);
}

Match match_constraints(const ResourceRequest& request, NodeId node, const NodeSpec& spec) {
  static const Constraints kAnywhere;
  const Constraints& where = request.where ? *request.where : kAnywhere;
  if (!is_for_host(request, node, spec)) fail("it is for other hosts");
  if (where.pin) return {where.pin->devices, where.pin->in_order_of_preference};
  if (spec.jobs_without_device == 0) fail("it runs no jobs");
  if (request.devices > spec.unseen_devices.value_or(request.devices))
    fail("it needs {}, and an allocation has {}", counted(request.devices, "device"),
         *spec.unseen_devices);
  if (request.devices == 0 || spec.unseen_devices) return {};

  Match match{.in_order_of_preference = !is_open_choice(where.devices)};
  if (node == kLocalNode || !where.visible) {
    match.devices = allowed_devices(spec.devices, where);
  } else {
    // A submitter's mask tells of its own host.
    Constraints unmasked = where;
    unmasked.visible.reset();
    match.devices = allowed_devices(spec.devices, unmasked);
  }
  std::erase_if(match.devices,
                [&](DeviceIndex device) { return where.avoid.contains({node, device}); });
  const std::string need = counted(request.devices, "device");
  const auto is_instance = [&](DeviceIndex device) {
    return spec.devices[device].is_mig_instance();
  };
  if (request.devices > 1 && std::erase_if(match.devices, is_instance) > 0 &&
      match.devices.size() < request.devices)
    fail(
        "it needs {}, and there are {} whole cards for it; a program can use only one MIG instance",
        need, match.devices.size());
  if (match.devices.size() < request.devices)
    fail("it needs {}, and only {} can be used for it", need, match.devices.size());
  return match;
}

Match match_request(const ResourceRequest& request, NodeId node, const NodeSpec& spec) {
  if (request.limit != Seconds::max() && request.limit > spec.longest_job)
    fail("it needs {} with its grace, and an allocation has {} for a job",
         format_duration(request.limit), format_duration(spec.longest_job));
  if (spec.unseen_devices) return match_constraints(request, node, spec);
  for (const Resource resource : kResources) {
    if (request.host[resource] > spec.resources()[resource])
      fail("it needs {}, and this machine has {}", describe_need(resource, request.host[resource]),
           describe_amount(resource, spec.resources()[resource]));
  }
  Match match = match_constraints(request, node, spec);
  const std::uint64_t claim = request.learns_memory ? 0 : request.memory.value_or(0);

  std::vector<std::string> too_small;
  std::erase_if(match.devices, [&](DeviceIndex device) {
    const std::uint64_t memory = spec.devices[device].view().memory_bytes;
    if (claim <= memory) return false;
    too_small.push_back(fmt::format("{} has {}", spec.devices[device].id, format_size(memory)));
    return true;
  });
  if (match.devices.size() < request.devices)
    fail("it needs {} with {}, but {}", counted(request.devices, "device"), format_size(claim),
         join(too_small, ", "));
  return match;
}

std::string describe_need(Resource resource, std::uint64_t amount) {
  return resource == Resource::cores ? counted(amount, "core")
                                     : format_size(amount) + " of host memory";
}

std::string describe_amount(Resource resource, std::uint64_t amount) {
  return resource == Resource::cores ? std::to_string(amount) : format_size(amount);
}

}  // namespace gpuherd
