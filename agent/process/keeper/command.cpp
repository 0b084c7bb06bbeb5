#include "gpuherd/agent/process/keeper/command.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <array>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/text/escape.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {

bool StartFailure::is_shortage() const {
  return cause_ == EAGAIN || cause_ == ENOMEM || cause_ == EMFILE || cause_ == ENFILE ||
         cause_ == ENOSPC || cause_ == EDQUOT;
}

int StartFailure::exit_code() const {
  return cause_ == ENOENT ? 127 : 126;
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw StartFailure("cannot create a pipe: " + errno_text(errno), EMFILE);
  outlet = Fd(ends[0]);
  inlet = Fd(ends[1]);
  fcntl(outlet.get(), F_SETFL, O_NONBLOCK);
}

Spawned start_command(const RunCommand& command, std::span<const int> streams) {
  const auto failure = [&](int cause) {
    std::string why = why_not_runnable(command.arguments[0], command.environment, command.folder);
    if (!file_exists(command.folder + "/."))
      why = fmt::format("its folder {} does not exist", command.folder);
    if (why.empty())
      why =
          fmt::format("cannot run {}: {}", shortened(command.arguments[0], 200), errno_text(cause));
    return StartFailure(why, cause);
  };
  const auto program = find_program(command.arguments.at(0), command.environment, command.folder);
  if (!program) throw failure(ENOENT);

  umask(command.umask);

  // A keeper sets its signals up before its first command.
  static const Inheritance kInheritance = Inheritance::current();
  SpawnRequest request{
      *program,
      command.arguments,
      command.environment,
      {streams.begin(), streams.end()},
      command.folder,
      command.has_terminal ? SpawnRequest::Group::own_terminal : SpawnRequest::Group::own_group,
      &command.limits,
      &kInheritance};
  while (true) {
    try {
      return spawn(request);
    } catch (const SpawnError& error) {
      if (error.code() != ENOEXEC || request.program == "/bin/sh") throw failure(error.code());
      // A script without a #! line, which shells run themselves.
      request.arguments[0] = std::exchange(request.program, "/bin/sh");
      request.arguments.insert(request.arguments.begin(), "sh");
    }
  }
}

void note_denials(const Spawned& child, CommandEnded& outcome) {
  const std::vector<std::string> denied = names_of(child.denials);
  if (denied.empty()) return;
  outcome.warnings.push_back(
      fmt::format("did not get its submitter's {}, as the dispatcher was started with less; "
                  "`gpuherd stop` has the next command start another",
                  join(denied, ", ")));
}

}  // namespace gpuherd
