// gpuherd-worker: the only program that loads CUDA or OpenCL. The dispatcher and `gpuherd devices`
// start it; it is not meant to be run by hand.
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <span>
#include <string>
#include <vector>

#include "gpuherd/common/devices/probes.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/common/wire/codec.hpp"
#include "gpuherd/common/wire/helper_descriptors.hpp"
#include "gpuherd/model/protocols/version_check.hpp"
#include "gpuherd/worker/backend.hpp"
#include "gpuherd/worker/nvml_probe.hpp"
#include "gpuherd/worker/self_check.hpp"
#include "gpuherd/worker/worker.hpp"

int main(int argc, char** argv) try {
  using namespace gpuherd;
  // Also ends a worker that is stopped or stuck, and so would not notice that its parent has gone.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A kernel's crash is routine, and its core would hold every mapped buffer.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);

  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 3 && arguments[0] == "probe") {
    const std::string answer =
        encode(arguments[2] == kNvmlProbe
                   ? probe_nvml()
                   : probe(arguments[1] == "cuda" ? Api::cuda : Api::opencl, arguments[2]));
    write_at(kChannelDescriptor, std::as_bytes(std::span(answer)), 0, "the answer");
    _exit(0);
  }
  if (arguments == std::vector<std::string>{"facts"}) {
    print_driver_facts();
    return 0;
  }
  if (arguments.size() == 2 && arguments[0] == "work") {
    work_lightly(std::chrono::seconds(parse_digits(arguments[1]).value_or(0)));
    return 0;
  }
  if (arguments.size() != 3 || arguments[0] != "serve")
    fail("this is a helper; run `gpuherd` instead");
  check_versions(arguments[2], exact_version(), "the installed worker");
  serve_dispatcher(Fd(kChannelDescriptor), Fd(kSecondDescriptor));
} catch (const std::exception& error) {
  fmt::print(stderr, "gpuherd-worker: {}\n", error.what());
  return 2;
}
