#include "gpuherd/worker/pulse.hpp"

#include <sys/socket.h>

#include <cerrno>

namespace gpuherd {

Pulse::Deadline::Deadline(Pulse& pulse, Clock::time_point when) : pulse_(pulse) {
  const std::scoped_lock lock(pulse_.mutex_);
  entry_ = pulse_.deadlines_.insert(when);
}

Pulse::Deadline::~Deadline() {
  const std::scoped_lock lock(pulse_.mutex_);
  pulse_.deadlines_.erase(entry_);
}

void Pulse::answer(int socket) {
  while (true) {
    char beat = 0;
    const ssize_t got = recv(socket, &beat, 1, 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return;
    const std::scoped_lock lock(mutex_);
    if (deadlines_.empty() || *deadlines_.begin() > Clock::now()) {
      send(socket, &beat, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
  }
}

}  // namespace gpuherd
