#include "gpuherd/agent/process/keeper/end_hook_runner.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "gpuherd/agent/process/keeper/command.hpp"
#include "gpuherd/agent/process/keeper/job_log.hpp"
#include "gpuherd/common/limits.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/poll.hpp"
#include "gpuherd/common/text/strings.hpp"
#include "gpuherd/model/jobs/end_hook.hpp"

namespace gpuherd {
namespace {

// False if another process has made it already, and so has run the command.
bool claim_marker(const std::string& path) {
  const Fd marker(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!marker) return errno != EEXIST;
  // Or it would run again after a power cut.
  fsync(Fd(open(parent_of(path).c_str(), O_RDONLY | O_CLOEXEC)).get());
  return true;
}

Spawned start_when_there_is_room(const RunCommand& command, int output) {
  while (true) {
    try {
      return start_command(command, std::array{kNullDevice, output, output});
    } catch (const StartFailure& failure) {
      if (!failure.is_shortage()) throw;
    }
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
}

// False if it is still running at the deadline. What it has left may write until then.
bool copy_until_exit(const Process& child, JobLog& log, std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  bool has_exited = false;
  while (std::chrono::steady_clock::now() < deadline && (!has_exited || log.fd() >= 0)) {
    std::array<pollfd, 2> events{
        {{has_exited ? -1 : child.fd(), POLLIN, 0}, {log.fd(), POLLIN, 0}}};
    poll_until(events, deadline);
    has_exited = has_exited || events[0].revents != 0;
    if (events[1].revents != 0) log.copy_some();
  }
  return has_exited;
}

int supervise_hook(const RunCommand& command, Pipe& pipe, JobLog& log) {
  const Process child(start_when_there_is_room(command, pipe.inlet.get()).pid);
  pipe.inlet.reset();
  if (copy_until_exit(child, log, kMaxEndHookTime)) {
    const int status = child.reap();
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  kill(-child.pid(), SIGTERM);
  copy_until_exit(child, log, std::chrono::seconds(5));
  kill(-child.pid(), SIGKILL);
  return kEndHookTimedOut;
}

}  // namespace

int run_end_hook(const std::vector<std::string>& arguments) {
  enum Position : std::uint8_t { kMarker, kLog, kMostLogBytes, kUmask, kFolder, kProgram };
  std::signal(SIGXFSZ, SIG_IGN);
  if (char go = 0; read(STDIN_FILENO, &go, 1) != 1) return 0;
  if (!claim_marker(arguments.at(kMarker))) return 0;

  const RunCommand command{
      .arguments = {arguments.begin() + kProgram, arguments.end()},
      .environment = Environment::current(),
      .folder = arguments.at(kFolder),
      .umask = static_cast<std::uint32_t>(parse_digits(arguments.at(kUmask)).value_or(0)),
      .log = arguments.at(kLog),
      .most_log_bytes = parse_digits(arguments.at(kMostLogBytes)).value_or(0),
      .limits = ProcessLimits::current()};
  Pipe pipe;
  JobLog log(command, pipe.outlet, JobLog::Opening::at_first_output);
  int exit_code = 0;
  try {
    exit_code = supervise_hook(command, pipe, log);
  } catch (const StartFailure& failure) {
    log.note(failure.what());
    exit_code = failure.exit_code();
  }
  CommandEnded unused;
  log.finish(unused);
  return exit_code;
}

}  // namespace gpuherd
