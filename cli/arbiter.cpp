// The program gpuherd-arbiter.
#include "gpuherd/arbiter/service.hpp"
#include "gpuherd/cli/program.hpp"

namespace gpuherd {
namespace {

int arbiter_command(CommandLine& line) {
  line.footer("GPUHERD_ARBITER names another folder for its socket, state and settings.json.")
      .parse();
  run_arbiter(ArbiterPlaces::from_environment());
  return 0;
}

}  // namespace

}  // namespace gpuherd

int main(int argc, char** argv) {
  using namespace gpuherd;
  return run_program(argc, argv,
                     {{"arbiter", "Share this machine's GPUs between its users", arbiter_command}});
}
