// gpuherd-keeper: the dispatcher starts it; it is not meant to be run by hand.
#include <cstdio>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/dispatcher/keeper/end_hook_runner.hpp"
#include "gpuherd/dispatcher/keeper/keeper.hpp"

int main(int argc, char** argv) try {
  using namespace gpuherd;
  if (argc > 2 && std::string_view(argv[1]) == "on_end")
    return run_end_hook({argv + 2, argv + argc});
  if (argc != 2 || std::string_view(argv[1]) != "serve")
    fail("this is a helper; run `gpuherd` instead");
  Keeper(Fd(kChannelDescriptor), Fd(kSecondDescriptor)).serve();
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpuherd-keeper: %s\n", error.what());
  return 2;
}
