// An OpenCL driver that only lists devices. Each is an object of query numbers with their answers:
// a string, or a list of bytes.
#define CL_TARGET_OPENCL_VERSION 120
#include <cstring>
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

// The platform, then the devices.
std::vector<Object>& objects() {
  static const cl_icd_dispatch functions{.clGetPlatformInfo = platform_info,
                                         .clGetDeviceIDs = device_ids,
                                         .clGetDeviceInfo = device_info,
                                         .clRetainDevice = do_nothing,
                                         .clReleaseDevice = do_nothing};
  static std::vector<Object> all(1 + fake_machine("opencl").value("devices", json::array()).size(),
                                 {&functions});
  return all;
}

cl_int device_ids(cl_platform_id /*platform*/, cl_device_type /*type*/, cl_uint most,
                  cl_device_id* ids, cl_uint* count) {
  const auto devices = static_cast<cl_uint>(objects().size() - 1);
  if (count != nullptr) *count = devices;
  for (cl_uint i = 0; i < std::min(most, devices); ++i)
    ids[i] = reinterpret_cast<cl_device_id>(&objects()[i + 1]);
  return devices > 0 ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

cl_int device_info(cl_device_id device, cl_device_info what, std::size_t size, void* into,
                   std::size_t* size_needed) {
  if (what == CL_DEVICE_PLATFORM && into != nullptr) {
    *static_cast<Object**>(into) = objects().data();
    return CL_SUCCESS;
  }
  const std::size_t index = reinterpret_cast<Object*>(device) - objects().data() - 1;
  return answer(fake_machine("opencl")["devices"][index][std::to_string(what)], size, into,
                size_needed);
}

cl_int platform_ids(cl_uint most, cl_platform_id* ids, cl_uint* count) {
  misbehave_as_told(fake_machine("opencl"));
  if (count != nullptr) *count = 1;
  if (most > 0) ids[0] = reinterpret_cast<cl_platform_id>(objects().data());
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
