#include "gpuherd/common/io/helper.hpp"

#include <csignal>

#include "gpuherd/common/io/log.hpp"
#include "gpuherd/common/posix/helper_programs.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {
namespace {

Process start(const Helper::Options& options, int socket) {
  // A session of its own keeps the terminal's Ctrl-C away. One that stays on must not hold on to
  // the dispatcher's standard error either, which may be somebody's pipe.
  SpawnRequest request{
      helper_program(options.program),
      options.arguments,
      options.environment,
      {kNullDevice, kNullDevice, options.outlives_dispatcher ? kNullDevice : STDERR_FILENO, socket,
       options.second_descriptor},
      "",
      SpawnRequest::Group::own_session};
  request.arguments.insert(request.arguments.begin(), request.program);
  return start_child(request);
}

}  // namespace

Helper::Helper(EventLoop& loop, const Options& options, std::pair<Fd, Fd> sockets,
               Link::Receive receive)
    : link_(loop, std::move(sockets.first), std::move(receive),
            [this](const std::string& fault) {
              if (fault.empty()) return;
              log("ending process {}: {}", process_.pid(), fault);
              process_.signal(SIGKILL);
            }),
      process_(start(options, sockets.second.get())),
      exit_watch_(loop, process_.fd()) {}

Helper::Helper(EventLoop& loop, const Options& options, Link::Receive receive,
               std::function<void(int)> exited)
    : Helper(loop, options, socket_pair(), std::move(receive)) {
  exit_watch_.when_readable([this, exited = std::move(exited)] {
    link_.drain();
    exited(process_.reap());
  });
}

}  // namespace gpuherd
