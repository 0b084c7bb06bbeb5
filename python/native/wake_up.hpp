#pragma once

#include <sys/eventfd.h>

#include <csignal>
#include <thread>

#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/fd.hpp"

namespace gpuherd::python {

// A descriptor that any thread can make readable.
class WakeUp {
 public:
  WakeUp() {
    if (!event_) fail_errno("cannot create an eventfd");
  }

  [[nodiscard]] int fd() const { return event_.get(); }
  void ring() const { eventfd_write(fd(), 1); }
  void clear() const {
    eventfd_t rings = 0;
    eventfd_read(fd(), &rings);
  }

 private:
  Fd event_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

// The thread takes no signals, so that Ctrl-C wakes Python's main thread. Nobody joins it: it may
// be waiting for a dispatcher that hangs.
template <class Work>
void start_thread(Work work) {
  std::thread([work = std::move(work)] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    work();
  }).detach();
}

}  // namespace gpuherd::python
