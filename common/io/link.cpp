#include "gpuherd/common/io/link.hpp"

#include <sys/socket.h>

#include "gpuherd/common/limits.hpp"

namespace gpuherd {
namespace {

// More than the replies to all the jobs that a client may have under way.
constexpr std::size_t kMostUnsentBytes = 32 * kMiB;

}  // namespace

Link::Link(EventLoop& loop, Fd socket, Receive receive, Closed closed)
    : loop_(loop),
      channel_(std::move(socket)),
      watch_(loop, channel_.fd()),
      receive_(std::move(receive)),
      closed_(std::move(closed)) {
  listen();
}

void Link::listen() {
  watch_.when_readable([this] { on_readable(); });
}

bool Link::is_congested() const {
  return held_ || (!broken_ && channel_.unsent_bytes() > kMostUnsentBytes);
}

void Link::on_readable() {
  std::string fault;
  try {
    // Messages that were held back come before the end of the stream.
    while (!is_congested() && receive_(channel_)) continue;
    if (!is_congested()) channel_.fill(Channel::Wait::no);
    while (!is_congested() && receive_(channel_)) continue;
    reading_paused_ = is_congested();
    if (!reading_paused_) listen();
    return;
  } catch (const Disconnected&) {
    broken_ = true;
  } catch (const std::exception& error) {
    fault = error.what();
  }
  const Closed closed = std::move(closed_);
  closed(fault);
}

void Link::drain() {
  try {
    do {
      while (receive_(channel_)) continue;
    } while (channel_.fill(Channel::Wait::no));
  } catch (const Error&) {
    broken_ = true;
  }
}

void Link::flush_after_turn() {
  if (std::exchange(flush_due_, true)) return;
  loop_.after_turn([alive = std::weak_ptr(self_)] {
    if (const auto self = alive.lock()) (*self)->flush();
  });
}

void Link::flush() {
  flush_due_ = false;
  try {
    if (!broken_ && !channel_.flush(Channel::Wait::no) && !std::exchange(awaiting_room_, true)) {
      watch_.when_writable([this] {
        awaiting_room_ = false;
        flush_after_turn();
      });
    }
  } catch (const Disconnected&) {
    // Both ends now see the end of the stream, and take it from there.
    broken_ = true;
    shutdown(channel_.fd(), SHUT_RDWR);
  }
  if (reading_paused_ && !is_congested()) {
    reading_paused_ = false;
    loop_.post([alive = std::weak_ptr(self_)] {
      if (const auto self = alive.lock()) (*self)->on_readable();
    });
  }
}

}  // namespace gpuherd
