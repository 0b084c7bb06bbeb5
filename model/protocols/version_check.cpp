#include "gpuherd/model/protocols/version_check.hpp"

#include <fmt/core.h>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/version.hpp"

namespace gpuherd {

std::string exact_version() {
  return fmt::format("{}+{}", version(), kProtocolVersion);
}

void check_versions(std::string_view dispatchers, std::string_view others, std::string_view other) {
  if (dispatchers == others) return;
  fail(
      "the running dispatcher is gpuherd {}, and {} is gpuherd {}. Run `gpuherd stop`: it keeps "
      "all "
      "jobs and leaves commands running, and the next command starts the installed version. A "
      "program that links the library must be built with that version",
      dispatchers, other, others);
}

}  // namespace gpuherd
