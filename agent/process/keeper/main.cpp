// gpuherd-keeper: the dispatcher starts it; it is not meant to be run by hand.
#include <cstdio>

#include "gpuherd/agent/process/keeper/end_hook_runner.hpp"
#include "gpuherd/agent/process/keeper/keeper.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/model/protocols/version_check.hpp"

int main(int argc, char** argv) try {
  using namespace gpuherd;
  if (argc > 2 && std::string_view(argv[1]) == "on_end")
    return run_end_hook({argv + 2, argv + argc});
  if (argc != 3 || std::string_view(argv[1]) != "serve")
    fail("this is a helper; run `gpuherd` instead");
  check_versions(argv[2], exact_version(), "the installed keeper");
  Keeper(Fd(kChannelDescriptor), Fd(kSecondDescriptor)).serve();
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpuherd-keeper: %s\n", error.what());
  return 2;
}
