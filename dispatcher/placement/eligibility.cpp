#include "gpuherd/dispatcher/placement/eligibility.hpp"

#include <algorithm>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/wire/codec.hpp"

namespace gpuherd {
namespace {

bool is_open_choice(const std::vector<std::string>& wanted) {
  return wanted.empty() || wanted.front() == "all";
}

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  return (hash ^ value) * 0x100000001b3;
}

std::uint64_t process_of(const CommandWork& work, const SubmissionRecord& origin) {
  if (!work.call) return 0;
  const SubmissionRecord submitter{.submitter = origin.submitter};
  return std::hash<std::string>()(process_terms(work) + encode(submitter)) | 1U;
}

}  // namespace

std::string process_terms(const CommandWork& work) {
  if (!work.call) return "";
  return encode(JobSpec{.work = CommandWork{work.arguments,
                                            work.variables,
                                            work.folder,
                                            work.gpus,
                                            work.memory,
                                            {},
                                            {},
                                            PythonCall{work.call->source(), work.call->init}}});
}

std::vector<DeviceSpec> specs_of(const std::vector<Device>& devices) {
  std::vector<DeviceSpec> specs;
  for (const Device& device : devices) {
    const DeviceView& view = device.view();
    specs.push_back(
        {device.id, view.peak_gflops(), view.memory_bytes, view.resident_threads, view.exclusive});
  }
  return specs;
}

std::vector<std::string> identities_of(const std::vector<Device>& devices,
                                       const std::vector<std::string>& names) {
  std::vector<std::string> identities;
  for (const DeviceIndex device : find_devices(devices, names))
    identities.push_back(devices[device].identity());
  if (std::ranges::any_of(names, [](const std::string& name) { return to_lower(name) == "all"; }))
    return {"all"};
  return identities;
}

std::vector<DeviceIndex> allowed_devices(const std::vector<Device>& devices,
                                         const std::vector<std::string>& wanted,
                                         const VisibleDevices& visible, Purpose purpose) {
  if (devices.empty()) fail("the dispatcher has no devices");
  std::vector<DeviceIndex> allowed;
  for (DeviceIndex device = 0; is_open_choice(wanted) && device < devices.size(); ++device)
    allowed.push_back(device);
  for (const std::string& identity : wanted) {
    const auto found = std::ranges::find(devices, identity, &Device::identity);
    if (found != devices.end()) allowed.push_back(found - devices.begin());
  }
  if (allowed.empty()) fail("its device {} is gone", join(wanted, ", "));
  std::erase_if(allowed, [&](DeviceIndex device) {
    return visible && std::ranges::find(*visible, devices[device].identity()) == visible->end();
  });
  if (allowed.empty()) {
    fail(
        "the visibility mask that it was submitted under (such as CUDA_VISIBLE_DEVICES) leaves "
        "none of {}",
        is_open_choice(wanted) ? "the dispatcher's devices" : "the devices that it names");
  }
  return wanted.empty() ? first_choices(devices, std::move(allowed), purpose) : allowed;
}

CommandRequest command_request(const std::vector<Device>& devices, const JobSpec& job,
                               const SubmissionRecord& origin) {
  const auto& work = std::get<CommandWork>(job.work);
  if (work.gpus == 0)
    return {.gpus = 0,
            .depth = origin.depth,
            .process = process_of(work, origin),
            .gives_way = work.gives_way};
  CommandRequest request{
      allowed_devices(devices, job.devices, origin.visible_devices, Purpose::programs),
      !is_open_choice(job.devices),
      work.gpus,
      work.memory,
      0,
      process_of(work, origin),
      work.gives_way};
  if (request.devices.size() < work.gpus) {
    fail("it needs {}, and only {} can be used for it", counted(work.gpus, "device"),
         request.devices.size());
  }
  std::vector<std::string> too_small;
  std::erase_if(request.devices, [&](DeviceIndex index) {
    const std::uint64_t memory = devices[index].view().memory_bytes;
    if (work.memory.value_or(0) <= memory) return false;
    too_small.push_back(fmt::format("{} has {}", devices[index].id, format_size(memory)));
    return true;
  });
  if (request.devices.size() < work.gpus) {
    fail("it needs {} with {}, but {}", counted(work.gpus, "device"),
         format_size(work.memory.value_or(0)), join(too_small, ", "));
  }
  return request;
}

DeviceSet kernel_devices(const std::vector<Device>& devices,
                         const std::vector<DeviceIndex>& allowed, const KernelNeeds& needs) {
  DeviceSet able;
  DeviceSet exact;
  for (const DeviceIndex device : allowed) {
    able[device] = needs.view_on(devices[device]) != nullptr;
    exact[device] = needs.is_exact_on(devices[device]);
  }
  if (able.any()) return exact.any() ? exact : able;
  if (!needs.cuda && !needs.opencl)
    fail("its kernel has no source for the back end that it asks for");
  const char* only = needs.cuda ? "CUDA " : "OpenCL ";
  fail("none of the devices that it may use can run {}kernels{}",
       needs.cuda && needs.opencl ? "" : only,
       needs.computes_in == Dtype::float64 ? " on float64" : "");
}

KernelRequest kernel_request(const Launch& launch, const KernelNeeds& needs,
                             const DeviceSet& devices,
                             std::optional<std::chrono::milliseconds> timeout) {
  const BuiltInKernel* built_in = find_built_in(launch.kernel);
  std::uint64_t kernel = std::hash<std::string>()(launch.kernel);
  kernel = mix(mix(kernel, needs.cuda ? 1 : 0),
               static_cast<std::uint64_t>(needs.computes_in.value_or(Dtype{})));
  std::uint64_t profile = kernel;
  launch.for_each_array([&](const BoundArray& array) {
    profile = mix(mix(profile, static_cast<std::uint64_t>(array.storage)),
                  array.role == Role::whole ? array.bytes() : array.row_bytes());
  });
  return {devices,
          kernel,
          profile,
          launch.rows() * launch.row_bytes(),
          launch.rows(),
          built_in != nullptr ? built_in->least_rows : 1,
          built_in != nullptr,
          timeout};
}

}  // namespace gpuherd
