#include "gpuherd/cluster/temporary_queue.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "gpuherd/client/queue.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/text/strings.hpp"

namespace gpuherd {
namespace {

[[noreturn]] void clean_up_after(int lifeline, const StateFolder& folder,
                                 const StateFolder& of_head) {
  // Launchers signal the rank's process group, and wait for its streams to close.
  setsid();
  prctl(PR_SET_NAME, "gpuherd-cleaner");
  std::signal(SIGTERM, SIG_IGN);
  dup2(lifeline, STDIN_FILENO);
  close_descriptors_from(STDOUT_FILENO);
  try {
    read_to_end(STDIN_FILENO, "the lifeline", 1);
    Queue(folder).stop(Stop::Mode::cancel);
  } catch (const Error&) {
    _exit(1);
  }
  of_head.remove();
  folder.remove();
  _exit(0);
}

}  // namespace

TemporaryQueue::TemporaryQueue()
    : folder_(path_under(environment_variable("TMPDIR").value_or("/tmp"),
                         "gpuherd-" + random_token())) {
  auto [ours, theirs] = socket_pair();
  cleaner_ = fork();
  if (cleaner_ < 0) fail_errno("cannot start a process");
  if (cleaner_ == 0) {
    ours.reset();
    clean_up_after(theirs.get(), folder_, folder_of_head());
  }
  lifeline_ = std::move(ours);
}

TemporaryQueue::~TemporaryQueue() {
  lifeline_.reset();
  if (cleaner_ != 0) waitpid(cleaner_, nullptr, 0);
}

bool TemporaryQueue::stop() {
  lifeline_.reset();
  if (cleaner_ != 0 && waitpid(cleaner_, nullptr, WNOHANG) != 0) cleaner_ = 0;
  return cleaner_ == 0;
}

}  // namespace gpuherd
