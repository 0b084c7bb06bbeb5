#include "gpuherd/worker/cuda/toolkit.hpp"

#include <cuda.h>
#include <glob.h>

#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd::cuda {
namespace {

// What matches `pattern` under `folder`, whose own name is no pattern.
std::vector<std::string> paths_under(const std::string& folder, const std::string& pattern) {
  std::string escaped;
  for (const char letter : folder) escaped += letter == '/' ? "/" : std::string{'\\', letter};
  glob_t found{};
  glob((escaped + "/" + pattern).c_str(), GLOB_BRACE, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

}  // namespace

SharedLibrary find_nvrtc() {
  const std::string name = fmt::format(
      "libnvrtc.so.{}", CUDA_VERSION < 12000 ? "11.2" : std::to_string(CUDA_VERSION / 1000));
  if (SharedLibrary library(name); library) return library;

  std::vector<std::string> prefixes{environment_variable("CUDA_HOME").value_or("/usr/local/cuda")};
  // Where pip has put this helper into libexec/gpuherd.
  prefixes.push_back(parent_of(parent_of(parent_of(real_path("/proc/self/exe")))));
  if (const auto python = find_program("python3", Environment::current(), "/"))
    prefixes.push_back(parent_of(parent_of(*python)));
  if (const auto home = environment_variable("HOME")) prefixes.push_back(*home + "/.local");
  for (const std::string& prefix : prefixes) {
    for (const std::string& path :
         paths_under(prefix, "{lib64,lib,lib/python3*/*-packages/nvidia/*/lib}/" + name)) {
      if (SharedLibrary library(path); library) return library;
    }
  }
  fail(
      "cannot compile CUDA kernels without {}; install the CUDA Toolkit and set CUDA_HOME, or "
      "install NVRTC with pip, then run `gpuherd stop`",
      name);
}

std::vector<std::string> include_folders(const std::string& folder) {
  const std::string prefix = parent_of(real_path(folder));
  // pip has a folder for each library of CUDA 12.
  if (file_name_of(prefix) == "cuda_nvrtc") return paths_under(parent_of(prefix), "*/include");
  // Debian's libraries lie one level deeper.
  for (const std::string& headers : paths_under(prefix, "{targets/*/include,include,../include}")) {
    if (file_exists(headers + "/cuda_fp16.h")) return {headers, headers + "/cccl"};
  }
  return {prefix + "/include", prefix + "/include/cccl"};
}

}  // namespace gpuherd::cuda
