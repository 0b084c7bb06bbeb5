#include "gpuherd/worker/opencl/probe.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "gpuherd/common/devices/identity.hpp"
#include "gpuherd/common/posix/shared_library.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/worker/nvidia_cores.hpp"
#include "gpuherd/worker/opencl/devices.hpp"

namespace gpuherd::opencl {
namespace {

// Queries of extensions, which older headers lack.
constexpr cl_device_info kKhronosPci = 0x410F;
constexpr cl_device_info kKhronosUuid = 0x106A;
constexpr cl_device_info kNvidiaMajor = 0x4000;
constexpr cl_device_info kNvidiaMinor = 0x4001;
constexpr cl_device_info kNvidiaBus = 0x4008;
constexpr cl_device_info kNvidiaSlot = 0x4009;
constexpr cl_device_info kNvidiaDomain = 0x400A;
constexpr cl_device_info kAmdTopology = 0x4037;
constexpr cl_device_info kAmdBoardName = 0x4038;

std::string tidy(const std::string& text) {
  return std::string(trim(text.substr(0, text.find('\0'))));
}

class DeviceReader {
 public:
  explicit DeviceReader(const cl::Device& device)
      : device_(device), extensions_(split(text(CL_DEVICE_EXTENSIONS), ' ')) {}

  DeviceView read() && {
    view_.api = Api::opencl;
    read_identity();
    read_capacity();
    read_properties();
    return std::move(view_);
  }

 private:
  [[nodiscard]] bool has(const char* extension) const {
    return std::ranges::find(extensions_, extension) != extensions_.end();
  }

  template <class Value>
  [[nodiscard]] std::optional<Value> query(cl_device_info which) const {
    Value value{};
    if (clGetDeviceInfo(device_(), which, sizeof value, &value, nullptr) != CL_SUCCESS) return {};
    return value;
  }

  template <class Value = cl_uint>
  [[nodiscard]] Value number(cl_device_info which) const {
    return query<Value>(which).value_or(0);
  }

  [[nodiscard]] std::string text(cl_device_info which) const {
    std::string value;
    device_.getInfo(which, &value);
    return tidy(value);
  }

  void read_identity() {
    view_.name = text(CL_DEVICE_NAME);
    // AMD's name is that of the chip, such as gfx908, and people know the card as an MI100.
    const std::string board = has("cl_amd_device_attribute_query") ? text(kAmdBoardName) : "";
    if (!board.empty() && board != view_.name) view_.name = board + " (" + view_.name + ")";
    const auto type = number<cl_device_type>(CL_DEVICE_TYPE);
    if ((type & CL_DEVICE_TYPE_GPU) == 0) {
      view_.kind = (type & CL_DEVICE_TYPE_CPU) != 0 ? DeviceKind::cpu : DeviceKind::accelerator;
    }
    view_.vendor = vendor_with_pci_id(number(CL_DEVICE_VENDOR_ID));
    view_.integrated = number<cl_bool>(CL_DEVICE_HOST_UNIFIED_MEMORY) != CL_FALSE;
    if (has("cl_khr_device_uuid")) {
      const auto bytes = query<std::array<std::uint8_t, 16>>(kKhronosUuid);
      if (bytes) view_.uuid = format_uuid(*bytes, view_.vendor, view_.name);
    }
    if (has("cl_khr_pci_bus_info")) read_khronos_address();
    if (!view_.pci && has("cl_nv_device_attribute_query")) read_nvidia_address();
    if (!view_.pci && has("cl_amd_device_attribute_query")) read_amd_address();
  }

  void set_address(std::optional<cl_uint> domain, cl_uint bus, cl_uint device, cl_uint function) {
    view_.pci = PciAddress{domain.value_or(0), static_cast<std::uint8_t>(bus),
                           static_cast<std::uint8_t>(device), static_cast<std::uint8_t>(function)};
    view_.pci_domain_known = domain.has_value();
  }

  void read_khronos_address() {
    const auto parts = query<std::array<cl_uint, 4>>(kKhronosPci);
    if (parts) set_address((*parts)[0], (*parts)[1], (*parts)[2], (*parts)[3]);
  }

  // The slot is the device number itself, whatever hwloc and clinfo make of it.
  void read_nvidia_address() {
    const auto bus = query<cl_uint>(kNvidiaBus);
    const auto slot = query<cl_uint>(kNvidiaSlot);
    if (bus && slot) set_address(query<cl_uint>(kNvidiaDomain), *bus, *slot, 0);
  }

  // AMD declares the bytes signed, which would turn bus 130 into -126.
  void read_amd_address() {
    constexpr std::uint8_t kPcie = 1;
    const auto bytes = query<std::array<std::uint8_t, 24>>(kAmdTopology);
    if (bytes && (*bytes)[0] == kPcie) set_address({}, (*bytes)[21], (*bytes)[22], (*bytes)[23]);
  }

  [[nodiscard]] std::uint32_t cores_per_unit() const {
    if (has("cl_nv_device_attribute_query")) {
      return cores_per_multiprocessor(static_cast<int>(number(kNvidiaMajor)),
                                      static_cast<int>(number(kNvidiaMinor)));
    }
    if (view_.kind == DeviceKind::cpu)
      return std::max(number(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT), 1U);
    return view_.vendor == Vendor::amd ? 64 : 8;
  }

  void read_capacity() {
    constexpr std::uint64_t kThreadsPerGpuCore = 16;
    constexpr std::uint64_t kThreadsPerCpuUnit = 256;
    view_.memory_bytes = number<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE);
    view_.multiprocessors = number(CL_DEVICE_MAX_COMPUTE_UNITS);
    view_.cores = view_.multiprocessors * cores_per_unit();
    view_.clock_khz = 1000 * number(CL_DEVICE_MAX_CLOCK_FREQUENCY);
    view_.resident_threads = view_.kind == DeviceKind::cpu
                                 ? kThreadsPerCpuUnit * view_.multiprocessors
                                 : kThreadsPerGpuCore * view_.cores;
    view_.has_float64 = has("cl_khr_fp64");
    constexpr cl_device_fp_config kExact = CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT | CL_FP_DENORM;
    view_.rounds_float32_correctly =
        (number<cl_device_fp_config>(CL_DEVICE_SINGLE_FP_CONFIG) & kExact) == kExact;
    if (number<cl_bool>(CL_DEVICE_AVAILABLE) == CL_FALSE) {
      view_.unusable = "its OpenCL driver reports it as not available";
    }
    if (number<cl_bool>(CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE)
      view_.why_no_kernels = "has an OpenCL driver without a compiler";
  }

  void read_properties() {
    const auto whole = [](auto value) { return static_cast<std::int64_t>(value); };
    std::vector<std::int64_t> block;
    for (const std::size_t length : device_.getInfo<CL_DEVICE_MAX_WORK_ITEM_SIZES>())
      block.push_back(whole(length));
    view_.properties = {
        {"driver_version", text(CL_DRIVER_VERSION)},
        {"runtime_version", text(CL_DEVICE_VERSION)},
        {"max_allocation_bytes", whole(number<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE))},
        {"global_cache_bytes", whole(number<cl_ulong>(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE))},
        {"constant_memory_bytes", whole(number<cl_ulong>(CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE))},
        {"shared_memory_per_block_bytes", whole(number<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE))},
        {"max_threads_per_block", whole(number<std::size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE))},
        {"max_block_size", block},
        {"max_texture_2d", std::vector{whole(number<std::size_t>(CL_DEVICE_IMAGE2D_MAX_WIDTH)),
                                       whole(number<std::size_t>(CL_DEVICE_IMAGE2D_MAX_HEIGHT))}},
        {"base_alignment_bytes", whole(number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8)},
        {"integrated", view_.integrated},
        {"ecc", number<cl_bool>(CL_DEVICE_ERROR_CORRECTION_SUPPORT) != CL_FALSE},
    };
  }

  const cl::Device& device_;
  std::vector<std::string> extensions_;
  DeviceView view_;
};

}  // namespace

std::vector<ListedDevice> list_devices() {
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);  // Having none counts as an error.
  std::vector<ListedDevice> listed;
  // Intel's driver has a platform for each family of cards, all of one name and counted as one.
  std::map<std::string, std::uint32_t> ordinals;
  for (const cl::Platform& platform : platforms) {
    const std::string name = tidy(platform.getInfo<CL_PLATFORM_NAME>());

    std::vector<cl::Device> devices;
    const cl_int result = platform.getDevices(CL_DEVICE_TYPE_ALL, &devices);
    if (result != CL_DEVICE_NOT_FOUND) check(result, "list its devices");
    for (const cl::Device& device : devices) {
      // A loader that heeds both of the variables that name the driver lists it twice.
      if (std::ranges::any_of(listed,
                              [&](const ListedDevice& seen) { return seen.handle() == device(); }))
        continue;
      DeviceView view = DeviceReader(device).read();
      view.platform = name;
      view.ordinal = ordinals[name]++;
      listed.push_back({device, std::move(view)});
    }
  }
  return listed;
}

ProbeReport probe(const std::string& library) {
  ProbeReport report;
  for (ListedDevice& device : list_devices()) {
    device.view.library = library;
    report.views.push_back(std::move(device.view));
  }
  // The loader skips a driver that it cannot load without a word.
  if (report.views.empty()) report.problem = SharedLibrary(library).problem();
  return report;
}

}  // namespace gpuherd::opencl
