// gpuherd-fuzz: libFuzzer's entry points. GPUHERD_FUZZ names the target, whose seeds are written to
// the current folder.
#include <algorithm>

#include "fuzz/targets.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/environment.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

const FuzzTarget& chosen_target() {
  static const std::vector<FuzzTarget> targets = fuzz_targets();
  static const auto found = std::ranges::find(
      targets, environment_variable("GPUHERD_FUZZ").value_or(""), &FuzzTarget::name);
  if (found == targets.end()) fail("GPUHERD_FUZZ names no target; use scripts/fuzz");
  return *found;
}

}  // namespace
}  // namespace gpuherd

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace gpuherd;
  for (const std::string& seed : chosen_target().seeds) replace_file(digest(seed), seed);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) try {
  gpuherd::chosen_target().parse({bytes, size});
  return 0;
} catch (const gpuherd::Error&) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
