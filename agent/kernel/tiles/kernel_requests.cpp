#include "gpuherd/agent/kernel/tiles/kernel_requests.hpp"

#include <algorithm>
#include <set>

#include "gpuherd/agent/kernel/tiles/team_handout.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/text/units.hpp"
#include "gpuherd/model/scheduling/matching.hpp"

namespace gpuherd {
namespace {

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

}  // namespace

DeviceSet kernel_devices(const std::vector<Device>& devices, const Constraints& where) {
  DeviceSet able;
  for (const DeviceIndex device : allowed_devices(devices, where)) able.set(device);
  return able;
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
