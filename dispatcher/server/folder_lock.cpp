#include "gpuherd/dispatcher/server/folder_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <csignal>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/common/posix/process.hpp"
#include "gpuherd/common/posix/socket.hpp"

namespace gpuherd {

Fd try_lock(const StateFolder& folder) {
  Fd lock = open_file(folder.lock(), O_RDWR | O_CREAT);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK)
    fail_errno("cannot lock {}; set GPUHERD_HOME to a folder on a local disk", folder.lock());
  return {};
}

Fd take_lock_over(const StateFolder& folder) {
  constexpr std::chrono::seconds kPatience{30};
  // More than once, since a waiting client may be quicker to start the next dispatcher.
  for (const auto deadline = std::chrono::steady_clock::now() + kPatience;
       std::chrono::steady_clock::now() < deadline;) {
    if (Fd lock = try_lock(folder)) return lock;
    const Fd socket = connect_to(folder.socket());
    // Its pid reads as 0 from another pid namespace.
    const pid_t holder = socket ? own_peer(socket.get()).value_or(0) : 0;
    if (holder > 0 && kill(holder, SIGTERM) == 0) {
      wait_for_exit(holder, kPatience);
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
  fail("the dispatcher for {} does not leave; see {}", folder.path(), folder.dispatcher_log());
}

}  // namespace gpuherd
