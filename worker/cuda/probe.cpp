#include "gpuherd/worker/cuda/probe.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/devices/nvml_library.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/kernels/built_in.hpp"
#include "gpuherd/worker/nvidia_cores.hpp"

namespace gpuherd::cuda {
namespace {

constexpr int kEmulatorCapability = 9999;

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string compute_mode_text(int mode) {
  if (mode == CU_COMPUTEMODE_DEFAULT) return "default";
  return mode == CU_COMPUTEMODE_PROHIBITED ? "prohibited" : "exclusive";
}

class DeviceReader {
 public:
  DeviceReader(const DeviceApi& driver, int ordinal) : driver_(driver) {
    driver_.check(driver_.cuDeviceGet(&device_, ordinal), "find a device");
    driver_.check(driver_.cuDriverGetVersion(&driver_version_), "read the driver's version");
    major_ = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    minor_ = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    view_.ordinal = ordinal;
  }

  [[nodiscard]] bool is_emulator() const { return major_ == kEmulatorCapability; }

  DeviceView read() && {
    read_identity();
    read_capacity();
    read_properties();
    return std::move(view_);
  }

 private:
  [[nodiscard]] int get(CUdevice_attribute which) const {
    return driver_.attribute(device_, which);
  }

  void read_identity() {
    std::array<char, 256> name{};
    driver_.check(driver_.cuDeviceGetName(name.data(), name.size() - 1, device_), "name a device");
    view_.name = name.data();
    view_.vendor = Vendor::nvidia;
    view_.pci = PciAddress{static_cast<std::uint32_t>(get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)),
                           static_cast<std::uint8_t>(get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)),
                           static_cast<std::uint8_t>(get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID))};
    // Only the second version tells MIG instances apart, and the oldest drivers have neither.
    for (const char* symbol : {"cuDeviceGetUuid_v2", "cuDeviceGetUuid"}) {
      auto* get_uuid = driver_.library.find<CUresult(CUuuid*, CUdevice)>(symbol);
      CUuuid uuid{};
      if (view_.uuid || get_uuid == nullptr || get_uuid(&uuid, device_) != CUDA_SUCCESS) continue;
      view_.uuid =
          format_uuid(std::bit_cast<std::array<std::uint8_t, 16>>(uuid), view_.vendor, view_.name);
    }
  }

  void read_capacity() {
    std::size_t memory = 0;
    driver_.check(driver_.cuDeviceTotalMem(&memory, device_), "read a device's memory size");
    view_.memory_bytes = memory;
    view_.multiprocessors = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    view_.cores = view_.multiprocessors * cores_per_multiprocessor(major_, minor_);
    view_.clock_khz = get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
    view_.resident_threads = std::uint64_t{view_.multiprocessors} *
                             get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    view_.has_float64 = major_ > 1 || minor_ >= 3;
    view_.why_no_kernels = why_no_kernels();
    view_.integrated = get(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
    const int mode = get(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
    view_.exclusive = mode != CU_COMPUTEMODE_DEFAULT;
    if (mode == CU_COMPUTEMODE_PROHIBITED) {
      view_.unusable = "its compute mode is \"prohibited\"; an administrator can change that";
    }
  }

  [[nodiscard]] std::string why_no_kernels() const {
    constexpr int kBuiltWith = CUDA_VERSION / 1000;
    const std::map<int, int> first_drivers{{11, 450}, {12, 525}, {13, 580}};
    const int lowest = lowest_built_in_architecture();
    if ((10 * major_) + minor_ >= lowest && driver_version_ / 1000 >= kBuiltWith) return "";
    return fmt::format(
        "has compute capability {}.{} and a driver for CUDA {}.{}, but this gpuherd was built with "
        "CUDA {}, whose kernels need compute capability {}.{}{} or later",
        major_, minor_, driver_version_ / 1000, driver_version_ % 1000 / 10, kBuiltWith,
        lowest / 10, lowest % 10,
        first_drivers.contains(kBuiltWith)
            ? fmt::format(" and driver {}", first_drivers.at(kBuiltWith))
            : " and a driver for that");
  }

  void read_properties() {
    const auto text = [&](const char* key, std::string value) {
      view_.properties.push_back({key, std::move(value)});
    };
    const auto number = [&](const char* key, CUdevice_attribute which) {
      view_.properties.push_back({key, std::int64_t{get(which)}});
    };
    const auto flag = [&](const char* key, CUdevice_attribute which) {
      view_.properties.push_back({key, get(which) != 0});
    };
    // The attributes of further dimensions follow the first one's.
    const auto extent = [&](const char* key, CUdevice_attribute first, int dimensions) {
      std::vector<std::int64_t> lengths(dimensions);
      for (int i = 0; i < dimensions; ++i)
        lengths[i] = get(static_cast<CUdevice_attribute>(first + i));
      view_.properties.push_back({key, std::move(lengths)});
    };
    text("driver_version", version_text(driver_version_));
    text("runtime_version", version_text(CUDA_VERSION));
    text("compute_capability", fmt::format("{}.{}", major_, minor_));
    number("memory_clock_khz", CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
    number("memory_bus_bits", CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
    number("l2_cache_bytes", CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    number("constant_memory_bytes", CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY);
    number("shared_memory_per_block_bytes", CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    number("shared_memory_per_multiprocessor_bytes",
           CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    number("registers_per_block", CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK);
    number("warp_size", CU_DEVICE_ATTRIBUTE_WARP_SIZE);
    number("max_threads_per_multiprocessor", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
    number("max_threads_per_block", CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    extent("max_block_size", CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 3);
    extent("max_grid_size", CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 3);
    extent("max_texture_1d", CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH, 1);
    extent("max_texture_2d", CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH, 2);
    extent("max_texture_3d", CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH, 3);
    extent("max_layered_texture_1d", CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH, 2);
    extent("max_layered_texture_2d", CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH, 3);
    number("max_pitch_bytes", CU_DEVICE_ATTRIBUTE_MAX_PITCH);
    number("texture_alignment_bytes", CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
    flag("surfaces_need_alignment", CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT);
    number("copy_engines", CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT);
    flag("concurrent_kernels", CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS);
    flag("kernel_time_limit", CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);
    flag("integrated", CU_DEVICE_ATTRIBUTE_INTEGRATED);
    flag("maps_host_memory", CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY);
    flag("ecc", CU_DEVICE_ATTRIBUTE_ECC_ENABLED);
    flag("unified_addressing", CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING);
    flag("managed_memory", CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    flag("compute_preemption", CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED);
    flag("cooperative_launch", CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
    text("compute_mode", compute_mode_text(get(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)));
  }

  const DeviceApi& driver_;
  CUdevice device_ = 0;
  int driver_version_ = 0;
  int major_ = 0;
  int minor_ = 0;
  DeviceView view_;
};

// The UUIDs of all MIG instances, and of the cards that are not divided. None without MIG.
std::vector<std::string> devices_beside_mig() {
  const NvmlLibrary nvml;
  std::vector<std::string> uuids;
  const auto add = [&](NvmlLibrary::Handle device) {
    std::array<char, 96> uuid{};
    if (nvml.call("nvmlDeviceGetUUID", device, uuid.data(), unsigned{uuid.size()}))
      uuids.emplace_back(uuid.data());
  };
  bool any_divided = false;
  unsigned cards = 0;
  nvml.call("nvmlDeviceGetCount_v2", &cards);
  for (unsigned number = 0; number < cards; ++number) {
    NvmlLibrary::Handle card = nullptr;
    if (!nvml.call("nvmlDeviceGetHandleByIndex_v2", number, &card)) continue;
    unsigned divided = 0;
    unsigned after_reset = 0;
    unsigned slots = 0;
    nvml.call("nvmlDeviceGetMigMode", card, &divided, &after_reset);
    divided != 0 ? void(nvml.call("nvmlDeviceGetMaxMigDeviceCount", card, &slots)) : add(card);
    any_divided = any_divided || divided != 0;
    for (unsigned slot = 0; slot < slots; ++slot) {
      NvmlLibrary::Handle instance = nullptr;
      if (nvml.call("nvmlDeviceGetMigDeviceHandleByIndex", card, slot, &instance)) add(instance);
    }
  }
  return any_divided ? uuids : std::vector<std::string>();
}

// What CUDA may have left out of `views` because of MIG.
std::vector<std::string> hidden_by_mig(const std::vector<DeviceView>& views) {
  const bool lists_instance = std::ranges::any_of(
      views, [](const DeviceView& view) { return view.uuid.value_or("").starts_with("MIG-"); });
  const std::optional<std::string> mask = Environment::current().get("CUDA_VISIBLE_DEVICES");
  // A divided card without instances can hide all others.
  if (!mask)
    return lists_instance || views.empty() ? devices_beside_mig() : std::vector<std::string>();
  const std::vector<std::string> entries = split(*mask, ',');
  return lists_instance && entries.size() > views.size() ? entries : std::vector<std::string>();
}

}  // namespace

ProbeReport probe() {
  const SharedLibrary library(kDriverLibrary);
  if (!library) return {};
  const DeviceApi driver{library};
  const CUresult started = driver.cuInit(0);
  if (started == CUDA_ERROR_STUB_LIBRARY) return {};
  if (started == CUDA_ERROR_NO_DEVICE) return {.to_list_singly = hidden_by_mig({})};
  driver.check(started,
               started == CUDA_ERROR_INVALID_DEVICE ? "use CUDA_VISIBLE_DEVICES" : "start");
  ProbeReport report{list_devices(driver)};
  report.to_list_singly = hidden_by_mig(report.views);
  return report;
}

std::vector<DeviceView> list_devices(const DeviceApi& driver) {
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "count the devices");
  std::vector<DeviceView> views;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    DeviceReader reader(driver, ordinal);
    if (!reader.is_emulator()) views.push_back(std::move(reader).read());
  }
  return views;
}

}  // namespace gpuherd::cuda
