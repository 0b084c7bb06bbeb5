#include <fcntl.h>

#include "gpuherd/cli/command_line.hpp"
#include "gpuherd/cli/commands.hpp"
#include "gpuherd/cli/output/terminal.hpp"
#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"

int main(int argc, char** argv) try {
  // Otherwise a socket would get the number of a closed standard stream, and pass for it.
  for (int stream = 0; stream <= 2; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  const int status = gpuherd::run_command_line({argv + 1, argv + argc});
  if (std::fflush(stdout) != 0) gpuherd::fail_errno("cannot write the output");
  return status;
} catch (const gpuherd::DispatcherStopped& error) {
  gpuherd::tell(error.what());
  return gpuherd::kExitJobFailed;
} catch (const std::exception& error) {
  gpuherd::tell(error.what());
  return gpuherd::kExitBadCall;
}
