#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "gpuherd/common/io/event_loop.hpp"
#include "gpuherd/common/wire/channel.hpp"

namespace gpuherd {

// A Channel on the event loop. It never blocks: what is sent leaves at the end of the turn, after
// the commit, and a peer that does not read is not read from either.
class Link {
 public:
  // Handles one message; false if none is complete.
  using Receive = std::function<bool(Channel&)>;
  // With the fault, or with nothing if the peer just left. It may destroy the link.
  using Closed = std::function<void(const std::string&)>;

  Link(EventLoop& loop, Fd socket, Receive receive, Closed closed);

  template <class Message>
  void send(const Message& message, std::span<const int> descriptors = {}) {
    if (broken_) return;
    channel_.queue(message, descriptors);
    flush_after_turn();
  }

  void flush();
  Channel& channel() { return channel_; }
  // Nothing is received in between.
  void hold() { held_ = true; }
  void resume() {
    held_ = false;
    flush_after_turn();
  }
  // Handles what a peer that has died still sent.
  void drain();

 private:
  void flush_after_turn();
  void listen();
  void on_readable();
  [[nodiscard]] bool is_congested() const;

  EventLoop& loop_;
  Channel channel_;
  Watch watch_;
  Receive receive_;
  Closed closed_;
  std::shared_ptr<Link*> self_ = std::make_shared<Link*>(this);
  bool flush_due_ = false;
  bool awaiting_room_ = false;
  bool reading_paused_ = false;
  bool broken_ = false;
  bool held_ = false;
};

// A Link::Receive that decodes each message and passes it to `handle`.
template <class Message, class Handle>
Link::Receive each(Handle handle) {
  return [handle](Channel& channel) {
    std::optional<Message> message = channel.next<Message>();
    if (message) handle(*message, channel);
    return message.has_value();
  };
}

}  // namespace gpuherd
