#include "gpuherd/dispatcher/queue/eligibility.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/dispatcher/placement/device_booking.hpp"

namespace gpuherd {
namespace {

bool is_open_choice(const std::vector<std::string>& wanted) {
  return wanted.empty() || wanted.front() == "all";
}

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  return (hash ^ value) * 0x100000001b3;
}

std::uint64_t room_on(const Device& device) {
  return room_beside_worker(device.view().memory_bytes, device.view().memory_bytes);
}

std::string list_rooms(const std::vector<Device>& devices, const DeviceSet& able) {
  std::vector<std::string> rooms;
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    if (able[device])
      rooms.push_back(
          fmt::format("{} on {}", format_size(room_on(devices[device])), devices[device].id));
  }
  return join(rooms, ", ");
}

constexpr const char* kHowToSplit =
    R"(If each block keeps to its own rows, ask for "split": true, and try that once on smaller )"
    R"(arrays with "verify": true)";

// Another model or compiler may round otherwise, which `verify` would take for a fault.
DeviceSet like_the_fastest(const std::vector<Device>& devices, DeviceSet able,
                           const KernelNeeds& needs) {
  const DeviceView* fastest = nullptr;
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    const DeviceView* view = able[device] ? needs.view_on(devices[device]) : nullptr;
    if (view != nullptr && (fastest == nullptr || view->peak_gflops() > fastest->peak_gflops()))
      fastest = view;
  }
  for (DeviceIndex device = 0; fastest != nullptr && device < devices.size(); ++device) {
    const DeviceView* view = needs.view_on(devices[device]);
    if (view == nullptr || view->name != fastest->name || view->api != fastest->api)
      able.reset(device);
  }
  return able;
}

std::uint64_t profile_of(const Launch& launch, std::uint64_t kernel) {
  std::uint64_t profile = mix(kernel, launch.geometry.threads_per_row());
  for (const BoundArgument& argument : launch.arguments) {
    if (const auto* scalar = std::get_if<Scalar>(&argument))
      profile = mix(profile, magnitude_of(*scalar));
    if (const auto* array = std::get_if<BoundArray>(&argument)) {
      profile = mix(mix(profile, static_cast<std::uint64_t>(array->storage)),
                    is_split(array->role) ? array->row_bytes() : array->bytes());
    }
  }
  return profile;
}

// Whether it has several blocks, and runs whole only because nobody has asked for a split.
bool could_be_split(const Launch& launch) {
  const auto is_open = [](const KernelCall& call) {
    const Geometry& geometry = call.geometry;
    return geometry.has_grid() && geometry.split == Split::unstated &&
           geometry.blocks(geometry.grid.size() - 1) > 1;
  };
  if (!launch.steps) return is_open(launch);
  bool any_is_open = false;
  launch.steps->for_each_call([&](const KernelCall& call) { any_is_open |= is_open(call); });
  return any_is_open;
}

TeamRequest team_request(const StepList& list, const Launch& launch) {
  const KernelCall& widest = list.widest_call();
  const Geometry& geometry = widest.geometry;
  TeamRequest team{TeamMemory::of(list, launch.arguments),
                   geometry.is_split() ? geometry.blocks(geometry.grid.size() - 1) : 1,
                   std::min<std::uint64_t>(widest.rows(), UINT32_MAX) * geometry.threads_per_row()};
  if (launch.verify) team.memory.fixed = team.memory.everything;
  return team;
}

std::uint64_t process_of(const JobSpec& job, const SubmissionRecord& origin) {
  const auto& work = std::get<CommandWork>(job.work);
  if (!work.call) return 0;
  const SubmissionRecord submitter{.submitter = origin.submitter};
  const std::string& scope = job.group.empty() ? origin.token : job.group;
  return std::hash<std::string>()(process_terms(work) + encode(submitter) + scope) | 1U;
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
                                            PythonCall{work.call->source(), work.call->init},
                                            false,
                                            work.host}});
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
                                         const VisibleDevices& visible, const std::string& model,
                                         Purpose purpose) {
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
  std::set<std::string> other_models;
  std::erase_if(allowed, [&](DeviceIndex device) {
    return !is_of_model(devices[device], model) &&
           (other_models.insert(devices[device].view().name), true);
  });
  if (allowed.empty()) {
    fail("none of the devices that it may use has \"{}\" in its name; they are: {}", model,
         join({other_models.begin(), other_models.end()}, ", "));
  }
  return wanted.empty() ? first_choices(devices, std::move(allowed), purpose) : allowed;
}

CommandRequest holdings_of(const JobSpec& job, const SubmissionRecord& origin,
                           std::chrono::milliseconds usual_grace) {
  const auto& work = std::get<CommandWork>(job.work);
  CommandRequest request{.gpus = work.gpus,
                         .process = process_of(job, origin),
                         .gives_way = work.gives_way,
                         .host = work.host,
                         .preemptible = work.preemptible && !work.gives_way};
  if (work.gpus == 0) {
    request.depth = origin.depth;
  } else {
    request.memory = work.memory;
    if (work.learns_memory)
      request.learns_as = std::hash<std::string_view>()(base_name(job.name)) | 1U;
  }
  if (job.timeout) {
    request.longest = *job.timeout + work.grace.value_or(usual_grace);
    if (work.call) request.longest += std::max(*job.timeout, kMaxStartUp);
  }
  return request;
}

CommandRequest command_request(const std::vector<Device>& devices, const HostSpec& host,
                               const JobSpec& job, const SubmissionRecord& origin,
                               std::chrono::milliseconds usual_grace) {
  const auto& work = std::get<CommandWork>(job.work);
  if (work.host.cpus > host.cpus.size())
    fail("it needs {}, and this machine has {}", counted(work.host.cpus, "core"), host.cpus.size());
  if (work.host.ram > host.ram)
    fail("it needs {} of host memory, and this machine has {}", format_size(work.host.ram),
         format_size(host.ram));
  CommandRequest request = holdings_of(job, origin, usual_grace);
  if (work.gpus == 0) return request;
  request.devices =
      allowed_devices(devices, job.devices, origin.visible_devices, job.model, Purpose::programs);
  request.in_order_of_preference = !is_open_choice(job.devices);
  const auto is_instance = [&](DeviceIndex index) { return devices[index].is_mig_instance(); };
  if (work.gpus > 1 && std::erase_if(request.devices, is_instance) > 0 &&
      request.devices.size() < work.gpus)
    fail(
        "it needs {}, and there are {} whole cards for it; a program can use only one MIG instance",
        counted(work.gpus, "device"), request.devices.size());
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

DeviceSet with_room_for_all(const std::vector<Device>& devices, const DeviceSet& able,
                            std::uint64_t bytes, Split split) {
  DeviceSet roomy = able;
  for (DeviceIndex device = 0; device < devices.size(); ++device) {
    if (room_on(devices[device]) < bytes) roomy.reset(device);
  }
  if (roomy.none()) {
    fail("to run unsplit, its arrays need {} on one device, and there is room for {}{}",
         format_size(bytes), list_rooms(devices, able),
         split == Split::unstated ? fmt::format(". {}", kHowToSplit) : "");
  }
  return roomy;
}

void check_team_fits(const std::vector<Device>& devices, const DeviceSet& able,
                     const TeamMemory& memory, bool could_be_split) {
  std::vector<std::uint64_t> rooms;
  for (DeviceIndex device = 0; device < devices.size() && rooms.size() < kMaxTeam; ++device) {
    if (able[device]) rooms.push_back(room_on(devices[device]));
  }
  if (TeamRequest{memory}.fits(rooms)) return;
  fail("its arrays need {}{}, and there is room for {}{}", format_size(memory.everything),
       memory.fixed > memory.everything / 100
           ? fmt::format(", {} of it on every device",
                         format_size(std::min(memory.fixed, memory.everything)))
           : "",
       list_rooms(devices, able), could_be_split ? fmt::format(". {}", kHowToSplit) : "");
}

KernelRequest kernel_request(const std::vector<Device>& devices, DeviceSet able,
                             const Launch& launch, const KernelNeeds& needs,
                             std::optional<std::chrono::milliseconds> timeout) {
  const Geometry& geometry = launch.geometry;
  if (launch.verify || (!launch.steps && !geometry.is_split()))
    able = with_room_for_all(
        devices, able,
        launch.bytes() + launch.bytes_in(Role::whole) + launch.bytes_in(Role::reduce),
        launch.verify ? Split::no : geometry.split);
  if (launch.verify) able = like_the_fastest(devices, able, needs);
  KernelRequest request{
      .devices = able, .bytes = launch.bytes(), .rows = launch.rows_of_work(), .timeout = timeout};
  request.could_be_split = could_be_split(launch);
  if (launch.steps) {
    request.team = std::make_shared<TeamRequest>(team_request(*launch.steps, launch));
    check_team_fits(devices, able, request.team->memory, request.could_be_split);
    launch.steps->for_each_call(
        [&](const KernelCall& call) { request.is_cut |= call.geometry.is_cut(); });
    return request;
  }
  request.kernel = mix(mix(std::hash<std::string>()(launch.kernel), needs.cuda ? 1 : 0),
                       static_cast<std::uint64_t>(needs.computes_in.value_or(Dtype{})));
  request.kernel = mix(mix(request.kernel, geometry.grid.size()), geometry.is_split() ? 1 : 0);
  if (geometry.has_grid()) request.kernel = mix(request.kernel, geometry.block.back());
  request.profile = profile_of(launch, request.kernel);
  if (const BuiltInKernel* built_in = find_built_in(launch.kernel)) {
    request.least_rows = built_in->least_rows;
    request.built_in = true;
  }
  // Each tile of planes has many copies to make, however few its rows are.
  constexpr std::uint64_t kMostTilesOfPlanes = 16;
  if (launch.has_planes()) request.least_rows = (launch.rows() / kMostTilesOfPlanes) + 1;
  if (!geometry.is_split()) request.least_rows = launch.rows();
  request.threads_per_row = geometry.threads_per_row();
  request.is_cut = geometry.is_cut();
  request.needs_closing = launch.needs_closing();
  return request;
}

}  // namespace gpuherd
