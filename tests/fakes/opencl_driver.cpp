// An OpenCL driver that only lists devices. Each is an object of query numbers with their answers:
// a string, or a list of bytes. Its "family" is its platform, of which there are two with one name.
// Devices marked "amd" obey AMD's masks as its OpenCL does.
#define CL_TARGET_OPENCL_VERSION 120
#include <cstring>
#include <sstream>
#include <vector>

#include <CL/cl_icd.h>

#include "fakes/fake_machine.hpp"

namespace {

using nlohmann::json;

cl_int answer(const json& value, std::size_t size, void* into, std::size_t* size_needed) {
  std::vector<std::uint8_t> bytes;
  if (value.is_string()) {
    const std::string text = value;
    bytes.assign(text.c_str(), text.c_str() + text.size() + 1);
  } else if (value.is_array()) {
    bytes = value.get<std::vector<std::uint8_t>>();
  }
  if (bytes.empty() || (into != nullptr && size < bytes.size())) return CL_INVALID_VALUE;
  if (into != nullptr) std::memcpy(into, bytes.data(), bytes.size());
  if (size_needed != nullptr) *size_needed = bytes.size();
  return CL_SUCCESS;
}

cl_int platform_info(cl_platform_id /*platform*/, cl_platform_info what, std::size_t size,
                     void* into, std::size_t* size_needed) {
  const char* other = what == CL_PLATFORM_VERSION ? "OpenCL 1.1 " : "Fake";
  return answer(what == CL_PLATFORM_EXTENSIONS ? "cl_khr_icd" : other, size, into, size_needed);
}

cl_int device_ids(cl_platform_id platform, cl_device_type type, cl_uint most, cl_device_id* ids,
                  cl_uint* count);
cl_int device_info(cl_device_id device, cl_device_info what, std::size_t size, void* into,
                   std::size_t* size_needed);

cl_int do_nothing(cl_device_id /*device*/) {
  return CL_SUCCESS;
}

struct Object {
  const cl_icd_dispatch* functions;
};

constexpr std::size_t kPlatforms = 2;

void apply_mask(const char* variable, std::vector<json>& devices) {
  const char* mask = std::getenv(variable);
  if (mask == nullptr || *mask == '\0' || devices.empty() || !devices[0].contains("amd")) return;
  std::vector<json> left;
  std::istringstream entries(mask);
  for (std::size_t index = 0; entries >> index && index < devices.size(); entries.ignore())
    left.push_back(devices[index]);
  devices = left;
}

std::vector<json> visible_devices() {
  std::vector<json> devices = fake_machine("opencl").value("devices", json::array());
  apply_mask("ROCR_VISIBLE_DEVICES", devices);
  apply_mask("GPU_DEVICE_ORDINAL", devices);
  return devices;
}

// The platforms, then the devices.
std::vector<Object>& objects() {
  static const cl_icd_dispatch functions{.clGetPlatformInfo = platform_info,
                                         .clGetDeviceIDs = device_ids,
                                         .clGetDeviceInfo = device_info,
                                         .clRetainDevice = do_nothing,
                                         .clReleaseDevice = do_nothing};
  static std::vector<Object> all(kPlatforms + visible_devices().size(), {&functions});
  return all;
}

cl_int device_ids(cl_platform_id platform, cl_device_type /*type*/, cl_uint most, cl_device_id* ids,
                  cl_uint* count) {
  const std::vector<json> devices = visible_devices();
  cl_uint found = 0;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (&objects()[devices[i].value("family", 0)] != reinterpret_cast<Object*>(platform)) continue;
    if (found < most) ids[found] = reinterpret_cast<cl_device_id>(&objects()[kPlatforms + i]);
    ++found;
  }
  if (count != nullptr) *count = found;
  return found > 0 ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

cl_int device_info(cl_device_id device, cl_device_info what, std::size_t size, void* into,
                   std::size_t* size_needed) {
  if (what == CL_DEVICE_PLATFORM && into != nullptr) {
    *static_cast<Object**>(into) = objects().data();
    return CL_SUCCESS;
  }
  const std::size_t index = reinterpret_cast<Object*>(device) - objects().data() - kPlatforms;
  return answer(visible_devices()[index][std::to_string(what)], size, into, size_needed);
}

cl_int platform_ids(cl_uint most, cl_platform_id* ids, cl_uint* count) {
  misbehave_as_told(fake_machine("opencl"));
  if (count != nullptr) *count = kPlatforms;
  for (std::size_t i = 0; i < std::min<std::size_t>(most, kPlatforms); ++i)
    ids[i] = reinterpret_cast<cl_platform_id>(&objects()[i]);
  return CL_SUCCESS;
}

}  // namespace

extern "C" void* clGetExtensionFunctionAddress(const char* func_name) {
  if (std::strcmp(func_name, "clGetPlatformInfo") == 0)
    return reinterpret_cast<void*>(platform_info);
  return std::strcmp(func_name, "clIcdGetPlatformIDsKHR") == 0
             ? reinterpret_cast<void*>(platform_ids)
             : nullptr;
}
