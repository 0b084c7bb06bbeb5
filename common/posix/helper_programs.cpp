#include "gpuherd/common/posix/helper_programs.hpp"

#include <unistd.h>

#include <vector>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"

namespace gpuherd {
namespace {

std::string& known_helper_folder() {
  // Never freed, since threads may still look while the process exits.
  static auto* const kFolder = new std::string;
  return *kFolder;
}

}  // namespace

void look_for_helpers_in(std::string folder) {
  known_helper_folder() = std::move(folder);
}

std::string helper_program(std::string_view name) {
  if (!known_helper_folder().empty()) return path_under(known_helper_folder(), name);
  // A user's program that links the library is not beside the helpers, but `gpuherd` is.
  std::vector<std::string> folders{parent_of(real_path("/proc/self/exe"))};
#ifdef GPUHERD_SUBPROJECT_PROGRAMS
  folders.emplace_back(GPUHERD_SUBPROJECT_PROGRAMS);
#endif
  if (const auto command = find_program("gpuherd", Environment::current(), "/")) {
    folders.push_back(parent_of(real_path(*command)));
  }
  for (const std::string& folder : folders) {
    for (const char* relative : {".", "../libexec/gpuherd"}) {
      std::string path = path_under(path_under(folder, relative), name);
      if (access(path.c_str(), X_OK) == 0) return path;
    }
  }
  fail("cannot find {}; install gpuherd and put the `gpuherd` command on the PATH", name);
}

}  // namespace gpuherd
