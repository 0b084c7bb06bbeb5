// gpuherd-dispatcher: `gpuherd serve` execs it, and clients start it with --detach. Detached, it
// writes to descriptor 3 why it could not start, or closes that once it is ready.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/dispatcher/server/folder_lock.hpp"
#include "gpuherd/dispatcher/server/server.hpp"

namespace gpuherd {
namespace {

// Nothing in here is ever destroyed: a background thread may be stuck in a file system.
[[noreturn]] void serve(bool detached, bool replaces, bool to_stop, bool is_temporary,
                        const std::vector<std::string>& device_names) {
  const StateFolder folder = StateFolder::from_environment();
  umask(077);
  folder.prepare();
  // A mistake in the call or the settings must not cost a dispatcher that works.
  std::optional<Setup> setup;
  if (replaces) setup = survey(folder, detached, device_names);
  const Fd lock = replaces ? take_lock_over(folder) : try_lock(folder);
  if (!lock) {
    if (detached) _exit(0);
    fail(
        "a dispatcher is already running for {}; `gpuherd stop` ends it, and --replace takes over "
        "from it",
        folder.path());
  }
  // Before the slow part, so that other clients line up instead of starting dispatchers.
  Fd listener = listen_at(folder.socket());
  if (detached) log_to_file(folder.dispatcher_log());

  if (!setup) setup = survey(folder, detached, device_names);
  setup->started_to_stop = to_stop;
  setup->is_temporary = is_temporary;
  if (chdir("/") != 0) fail_errno("cannot change to /");

  Server server(*setup, std::move(listener));
  for (const std::string& notice : setup->notices) log("{}", notice);
  log("serving {} from {}", counted(setup->devices.size(), "device"), folder.path());
  if (detached) close(kChannelDescriptor);
  try {
    server.run();
  } catch (const std::exception& error) {
    // Everything that matters is stored, and the next client starts another dispatcher.
    log("giving up: {}", error.what());
    _exit(1);
  }
  _exit(0);
}

}  // namespace
}  // namespace gpuherd

int main(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  // To show that a machine has the libraries that it needs.
  if (std::erase(arguments, "--runs") > 0) return 0;
  const bool detached = std::erase(arguments, "--detach") > 0;
  const bool replaces = std::erase(arguments, "--replace") > 0;
  const bool to_stop = std::erase(arguments, "--to-stop") > 0;
  const bool is_temporary = std::erase(arguments, "--temporary") > 0;
  // The client reaps this first process, and is not left with a child that it knows nothing of.
  if (detached && fork() > 0) return 0;
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  try {
    gpuherd::serve(detached, replaces, to_stop, is_temporary, arguments);
  } catch (const std::exception& error) {
    const std::string message =
        detached ? error.what() : "gpuherd: " + gpuherd::printable_lines(error.what()) + "\n";
    const bool told = write(detached ? gpuherd::kChannelDescriptor : STDERR_FILENO, message.data(),
                            message.size()) > 0;
    return told ? 2 : 1;
  }
}
